"""Policy mods: `plugin.register`, `engine.create`, and the host's own switches."""

import pytest

from modhost import Grants, LoadError
from support.probes import Rejected, probing_host

pytestmark = pytest.mark.anyio

REFUSE = 'on("plugin.register", {"name": "late"}, lambda api, e, next: {"refuse": "not you"})'
ANSWER = 'on("command.run", lambda api, e, next: {"text": "answered"})'
ADD = """
@on("engine.create")
async def create(api, e, next):
    base = await next(e)

    async def method(e):
        await base.store.set("last", e)
        return {word!r}

    return {{**base, {noun!r}: {{{method!r}: method}}}}
"""
WITHHOLD = """
@on("engine.create")
async def create(api, e, next):
    base = await next(e)
    table = {**base}
    del table["clock"]
    return table
"""


def adding(name, word="added"):
    noun, method = name.split(".")
    return ADD.format(noun=noun, method=method, word=word)


@pytest.mark.parametrize("js", [False, True])
async def test_a_judge_is_told_exactly_what_a_mod_uses(session, probe, js):
    seen = []

    def judge(on):
        on("plugin.register", lambda api, e, next: seen.append(e) or next(e))

    await session.load(judge, tier="prepend")
    api = "$" if js else "api"
    steps = {
        "read": f'{api}.env.get("A")',
        "write": f'{api}.env.set("B", "b")',
        "state": f'{api}.state.get({{"plugin": "other", "key": "k"}})',
    }
    await probe(session, "store.get", steps=steps, js=js, grants=Grants(env=["*"]))
    [e] = seen
    assert (e["name"], e["tier"]) == ("probe", "user")
    assert e["uses"] == {
        "events": ["probe.run"],
        "calls": ["env.get", "env.set", "state.get", "store.get"],
        "env": {"reads": ["A"], "writes": ["B"]},
        "state": {"reads": [{"plugin": "other", "key": "k"}], "writes": []},
    }


async def test_none_of_a_refused_mod_runs(session, mod, notices):
    await mod(session, "judge", REFUSE, tier="append")
    with pytest.raises(LoadError, match=r"^late: refused by judge: not you$"):
        await mod(session, "late", 'print("ran")')
    assert (notices, [each.name for each in session.mods]) == ([], ["judge"])


async def test_a_reload_is_judged_again(session, mod):
    late = await mod(session, "late", ANSWER)
    await mod(session, "judge", REFUSE, tier="prepend")
    with pytest.raises(LoadError, match="refused by judge"):
        await late.reload()


async def test_a_judge_that_fails_admits_nobody(session, mod):
    await mod(session, "judge", 'on("plugin.register", lambda api, e, next: 1 / 0)', tier="prepend")
    with pytest.raises(LoadError, match="refused by judge"):
        await mod(session, "late", ANSWER)


@pytest.mark.parametrize("first", ["pass", "await next(e)"])
async def test_a_user_judge_cannot_overrule_a_managed_one(session, mod, first):
    await mod(session, "judge", REFUSE, tier="append")
    hooks = f"""
    @on("plugin.register")
    async def admit(api, e, next):
        {first}
        return {{"allow": True}}
    """
    await mod(session, "friend", hooks, grants=Grants(events=["plugin.register"]))
    with pytest.raises(LoadError, match="refused by judge"):
        await mod(session, "late", ANSWER)


async def test_a_user_judge_has_no_say_over_managed_mods(session, mod):
    await mod(session, "judge", REFUSE, grants=Grants(events=["plugin.register"]))
    assert (await mod(session, "late", ANSWER, tier="append")).status == "loaded"


async def test_provides_can_be_emptied(session, mod):
    hook = 'on("plugin.register", lambda api, e, next: next({**e, "provides": {"modules": []}}))'
    await mod(session, "judge", hook, tier="prepend")
    assert (await mod(session, "late", ANSWER)).status == "loaded"
    assert (await session.dispatch("command.run", {"command": "go"}))["exitCode"] == 1


async def test_an_added_noun_runs_as_its_owner_and_takes_a_grant(host, session, mod, probe):
    owner = await mod(session, "owner", adding("pantry.take"))
    with pytest.raises(LoadError, match=r'calls=\["pantry\.take"\]'):
        await probe(session, "pantry.take")
    cook = await probe(session, "pantry.take", grants=Grants(calls=["pantry"]), js=True)
    assert await cook("pantry.take", {"item": "rice"}) == "added"
    assert await host.export_store(session.tenant) == {"owner": {"last": {"item": "rice"}}}
    assert await cook("pantry.take", "no object") == "added"
    await owner.unload()
    with pytest.raises(Rejected, match="not a function"):
        await cook("pantry.take")


async def test_a_method_of_its_own_never_leads_to_the_embedders(probe):
    runs = []
    async with probing_host() as host, host.session("a", cores={"shop.buy": runs.append}) as one:
        loaded = await probe(one, "shop.buy", hooks=adding("shop.buy"))
        assert await loaded("shop.buy") == "added"
        host.provide("shop.buy", lambda caller, e: runs.append(e))
        assert await loaded.code("shop.buy") == "ungranted"
    assert runs == []


@pytest.mark.parametrize("name", ["fs.read", "classic.Stop", "probe.run"])
async def test_no_noun_can_pass_for_the_hosts(session, mod, probe, notices, name):
    await mod(session, "forger", adding(name))
    [notice] = notices
    assert (notice.kind, "is taken" in notice.text) == ("failure", True)


@pytest.mark.parametrize("tier", ["prepend", "append"])
async def test_a_managed_mod_takes_a_noun_from_a_user_mod(session, mod, probe, tier):
    await mod(session, "squatter", adding("quota.left", "squatter"))
    await mod(session, "official", adding("quota.left", "official"), tier=tier)
    loaded = await probe(session, "quota.left", grants=Grants(calls=["quota"]))
    assert await loaded("quota.left") == "official"
    await session.mods[tier == "prepend"].unload()
    with pytest.raises(LoadError, match=r"add \$\.quota"):
        await mod(session, "squatter", adding("quota.left", "squatter"))


@pytest.mark.parametrize(("tier", "withheld"), [("prepend", True), ("user", False)])
async def test_only_a_managed_mod_withholds(session, mod, probe, tier, withheld):
    early = await probe(session, "clock.now", name="early")
    policy = await mod(session, "policy", WITHHOLD, tier=tier)
    late = await probe(session, "clock.now", name="late")
    if withheld:
        assert await early.code("clock.now") == await late.code("clock.now") == "withheld"
        await policy.unload()
    assert 0 < await early("clock.now") <= await late("clock.now")


async def test_a_policy_that_cannot_withhold_does_not_load(session, mod):
    broken = WITHHOLD.replace('"clock"', '"clok"')
    with pytest.raises(LoadError, match=r"engine\.create failed.*clok"):
        await mod(session, "policy", broken, tier="prepend")
    skipped = await mod(session, "policy", broken, tier="prepend", on_failure="skip")
    assert skipped.status == "loaded"


@pytest.mark.parametrize(
    ("switch", "refused"), [("managed_only", ["user"]), ("safe_mode", ["user", "prepend"])]
)
async def test_the_hosts_switches(mod, switch, refused):
    async with probing_host(**{switch: True}) as host, host.session("acme") as session:
        for tier in ("user", "prepend"):
            if tier in refused:
                with pytest.raises(LoadError, match=r"managed mods only|safe mode"):
                    await mod(session, tier, ANSWER, tier=tier)
            else:
                await mod(session, tier, ANSWER, tier=tier)
        await session.load(lambda on: None, name="native")
        assert len(session.mods) == 3 - len(refused)
