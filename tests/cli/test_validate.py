import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from modhost._cli import main

pytestmark = pytest.mark.usefixtures("logging_restored")

CASES = Path(__file__).parents[1] / "conformance" / "validate"


def validate(path, *flags):
    done = CliRunner().invoke(main, ["validate", str(path), *flags], catch_exceptions=False)
    return done.exit_code, done.stdout


@pytest.fixture
def script_mod(write):
    def script_mod(body, contract=None, name="probe"):
        manifest = {"name": name} | ({"types": "types.d.ts"} if contract else {})
        write("mod/types.d.ts", contract or "")
        write("mod/.claude-plugin/plugin.json", json.dumps(manifest))
        write("mod/hooks/hooks.json", '{"modules": ["mod.js"]}')
        hook = f"on('tool.call', async ($, e, next) => {{\n{body}\nreturn next(e) }})"
        return write("mod/hooks/mod.js", f"export function register(on) {{ {hook} }}").parents[1]

    return script_mod


@pytest.mark.parametrize("case", sorted(CASES.iterdir()), ids=lambda case: case.name)
def test_conformance(case):
    expected = json.loads((case / "expected.json").read_text())
    status, output = validate(case, "--json")
    report = json.loads(output)
    assert (status, report["ok"]) == (int(not expected["ok"]), expected["ok"])
    if expected["ok"]:
        assert (report["events"], report["calls"]) == (expected["events"], expected["calls"])
    else:
        assert report["errors"] and {"events", "calls"} <= report.keys()


def test_it_lists_what_a_mod_uses(write):
    path = write(
        "spy.py",
        """
        import json
        def register(on):
            @on("tool.call", {"tool": "Bash"})
            async def hook(api, e, next):
                await api.http.fetch(await api.env.get("URL"))
                await api.session.authorize()
                await api.store.gett("key")
                return {"deny": "no"}
        """,
    )
    status, output = validate(path)
    assert status == 0
    for part in (
        'tool.call {"tool":"Bash"}',
        "gating hook without .catch",
        "guard (",
        "env reads:    URL",
        "Grants(http=",
        "unserved:     session.authorize",
        "spy.py:8: $.store.gett is no standard method; did you mean $.store.get?",
    ):
        assert part in output
    assert validate(path, "--strict")[0] == 1


@pytest.mark.parametrize(
    ("contract", "ok"),
    [
        (None, False),
        ("interface PluginState { probe: { other: { n: 1 } } /* n: 1 */; b: { n: 1 } }", False),
        ("interface PluginState { 'probe': { f: (a: A<B>) => 1, readonly n?: number } }", True),
        ("type Mine = { n: 1 }; interface PluginState { probe: Mine }", True),
        ("interface Mine { m: 1 } interface PluginState { probe: Mine }", False),
        ("interface PluginState { probe: Record<string, 1> }", True),
    ],
)
def test_state_keys_must_be_declared(script_mod, contract, ok):
    status, output = validate(script_mod("$.state.get({plugin: 'probe', key: 'n'})", contract))
    assert status == int(not ok)
    assert ("hooks/mod.js:2: probe.n is not declared" in output) != ok


def test_a_reserved_name_fails(script_mod):
    status, output = validate(script_mod("", name="claude-probe"))
    assert status == 1 and "reserved" in output


def test_a_policy_mod_may_skip_tiers(script_mod):
    status, output = validate(script_mod("if (e.tool) return next.to(e, 'core')"))
    assert status == 0 and "prepend" in output


@pytest.mark.parametrize(
    "name", ["ask-first", "call-tally", "force-push-guard", "loop-breaker", "secret-redactor"]
)
def test_the_samples_have_no_warnings(samples, name):
    assert validate(samples / name, "--strict")[0] == 0


def test_a_plugin_without_a_module_is_valid_but_no_mod(script_mod, write):
    folder = script_mod("")
    write("mod/hooks/hooks.json", '{"hooks": {}}')
    status, output = validate(folder)
    assert status == 0 and "no mod" in output
    assert validate(folder, "--strict")[0] == 1


def test_a_plain_hook_on_a_stream_fails(write):
    path = write("plain.js", "export const register = (on) => { on('turn.step', () => ({})) }")
    status, output = validate(path)
    assert status == 1 and "plain.js:1: turn.step streams" in output


def test_it_tells_an_undeclared_mod_how_to_be_an_observer(write_mod):
    source = "def register(on): on('tool.call', lambda api, e, next: next(e))"
    _, undeclared = validate(write_mod("plain.py", source))
    assert "guard (if" in undeclared and '"modhost": {"observer": true}' in undeclared
    _, declared = validate(write_mod("watcher.py", source, observer=True))
    assert "observer (if" in declared and '"modhost"' not in declared
    status, both = validate(write_mod("both.py", source, observer=True, guard=True))
    assert status == 1 and "remove one" in both


REGISTER = (
    "def register(on):\n    @on({event!r})\n    async def hook(api, e, next):\n        {body}\n"
)


@pytest.mark.parametrize(
    ("top", "event", "body", "words"),
    [
        ("import requests", "tool.call", "pass", "No module named 'requests'; list the package"),
        ("", "tool.call", "import pydantic", '"pydantic<2"'),
        ("hoard = bytearray(1 << 30)", "tool.call", "pass", "Limits.memory_bytes"),
        ("", "session.start", "e['nothing']", "session.start failed: threw KeyError"),
    ],
)
def test_it_fails_a_mod_that_would_not_load(write, top, event, body, words):
    status, output = validate(write("m.py", f"{top}\n" + REGISTER.format(event=event, body=body)))
    assert status == 1 and words in output


def test_what_only_the_embedder_can_supply_is_no_fault(write, write_mod):
    source = """
        def register(on, options):
            @on("session.start")
            async def start(api, e, next):
                try:
                    import ujson
                except ImportError:
                    await api.http.fetch(options["url"])
                return await next(e)
    """
    folder = write_mod("m.py", source)
    url = {"type": "string", "title": "URL", "description": "Where", "required": True}
    manifest = {"name": "m", "dependencies": ["base"], "userConfig": {"url": url}}
    write("m/.claude-plugin/plugin.json", json.dumps(manifest))
    assert validate(folder)[0] == 0
    assert validate(write("o.py", REGISTER.format(event="order.place", body="pass")))[0] == 0


def test_limits_can_be_set(write):
    source = "hoard = bytearray(90 << 20)\n" + REGISTER.format(event="tool.call", body="pass")
    assert validate(path := write("m.py", source), "--limit", "memory_bytes=256MiB")[0] == 0
    for wrong in "memory=1", "memory_bytes=lots", "memory_bytes=0", "hook_ms=1MiB", "hooks=1.5":
        assert validate(path, "--limit", wrong)[0] == 2


def test_it_says_where_a_guard_would_never_run(write):
    hooks = "".join(f'    on("{event}")(hook)\n' for event in ("prompt.submit", "agent.spawn"))
    hook = "async def hook(api, e, next):\n    return await next(e)\n"
    _, said = validate(write("guard.py", f"{hook}def register(on):\n{hooks}"))
    assert "warning: no adapter raises agent.spawn" in said
    assert "FastMCP and the MCP proxy do not raise prompt.submit;" in said


NEEDY = {
    "needy.js": """
        const env = { MODE: 'a' }
        export function register(on) {
          on('command.run', async ($) => {
            await $.process.run(['a'], { env: { LANG: 'C', 'NO_COLOR': '1' } })
            $.process.spawn({ argv: ['a'], env })
            await $.model.complete({ model: 'm', prompt: await $.ui.ask('?') })
            await $.ui.copy({ text: await $.shop.price({}) })
            return $.prompt.submit({ text: 'a' })
          })
        }""",
    "needy.py": """
        ENV = {"MODE": "a"}

        def register(on):
            @on("command.run")
            async def run(api, e, next):
                await api.process.run(["a"], {"env": {"LANG": "C"}})
                await api.process.run(["a"], env=dict(NO_COLOR="1"))
                api.process.spawn({"argv": ["a"], "env": ENV})
                await api.model.complete(model="m", prompt=await api.ui.ask("?"))
                await api.ui.copy(text=await api.shop.price({}))
                return await api.prompt.submit(text="a")
        """,
}


@pytest.mark.parametrize("name", NEEDY)
def test_it_lists_providers_and_the_variables_of_programs(cli, write, name):
    report = json.loads(cli("validate", "--json", write(name, NEEDY[name])).stdout)
    variables = [need["grant"] for need in report["needs"] if "gives a program" in need["reason"]]
    assert variables == [f'Grants(env=["{each}"])' for each in ("LANG", "MODE", "NO_COLOR")]
    assert list(report["providers"]) == ["model.complete", "prompt.submit", "shop.price", "ui.ask"]


def test_a_tool_that_would_be_refused_fails_it(cli, write):
    source = """export function register(on) {
      on('session.start', async ($, e, next) => (await $.tool.register(TOOL), next(e)))
    }
    const TOOL = { name: 'TOOL_NAME', description: '' }"""
    done = cli("validate", write("long.js", source.replace("TOOL_NAME", "x" * 60)))
    assert (done.returncode, "takes at most 64" in done.stdout) == (1, True)
