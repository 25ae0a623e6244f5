import pytest

from modhost import Grants, LoadError

PYTHON = """
class Keeper:
    async def call(self, api, e, next):
        self.api = api
        return {"result": await getattr(getattr(self.api, e["noun"]), e["method"])(*e["with"])}

def register(on):
    for event, hook in {"tool.call": Keeper().call}.items():
        on(event, hook)
"""
SCRIPT = """
class Keeper {
  async call($, e) {
    this.api = $
    return { result: (await this.api[e.noun][e.method](...e.with)) ?? null }
  }
}
export function register(on) {
  const keeper = new Keeper()
  for (const [event, name] of [['tool.call', 'call']]) on(event, ($, e) => { const api = $; return keeper[name](api, e) })
}
"""  # noqa: E501
both = pytest.mark.parametrize(
    ("entry", "source"), [("m.py", PYTHON), ("m.js", SCRIPT)], ids=["py", "js"]
)


def use(modkit, name, *arguments):
    noun, method = name.split(".")
    return modkit.call("Use", noun=noun, method=method, **{"with": arguments})


@both
def test_undeclared_it_is_refused_with_the_remedy(modkit, write_mod, entry, source):
    with pytest.raises(LoadError, match=r'"modhost": \{"events": \[\.\.\.\]\}'):
        modkit.load(write_mod(entry, source))
    with pytest.raises(LoadError, match=r'"modhost": \{"calls": \[\.\.\.\]\}'):
        modkit.load(write_mod(entry, source, events=["tool.call"]))


@both
def test_a_mod_may_use_only_what_it_declares(modkit, write_mod, entry, source):
    declared = {"events": ["tool.call"], "calls": ["store.get", "env.get"], "envReads": ["A"]}
    mod = modkit.load(write_mod(entry, source, **declared), store={"k": 1})
    modkit.env.update(A="a", B="b")
    assert [use(modkit, "store.get", "k"), use(modkit, "env.get", "A")] == [
        {"result": 1},
        {"result": "a"},
    ]
    # A script's `$` has no other methods, so its call never leaves the sandbox.
    why = 'add "store.set" to its "calls"' if entry == "m.py" else "not a function"
    with modkit.expect_failure(why):
        assert "deny" in use(modkit, "store.set", "k", 2)
    with modkit.expect_failure():
        assert "deny" in use(modkit, "env.get", "B")
    assert modkit.stored(mod) == {"k": 1}


@both
def test_a_hook_on_an_undeclared_event_stops_the_load(modkit, write_mod, entry, source):
    with pytest.raises(LoadError, match=r'on\("tool\.call"\) is not'):
        modkit.load(write_mod(entry, source, events=["prompt.submit"], calls=[]))


@both
def test_grants_and_policy_mods_go_by_the_declaration(modkit, write_mod, entry, source):
    folder = write_mod(entry, source, events=["tool.call"], calls=["http.fetch"])
    with pytest.raises(LoadError, match=r"calls \$\.http\.fetch, which needs"):
        modkit.load(folder, grants=Grants())

    def policy(on):
        on("plugin.register", lambda api, e, next: {"refuse": repr(dict(e["uses"]))})

    modkit.load(policy, tier="prepend")
    with pytest.raises(LoadError, match=r"\['tool\.call'\].*\['http\.fetch'\]"):
        modkit.load(folder)
