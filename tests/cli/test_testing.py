import subprocess
import sys
import typing

import pytest

from modhost import LoadError, types
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS


@pytest.fixture
def command_mod(modkit, write):
    """Loads a mod whose every command answers with the text of an expression."""

    def load(expression, **settings):
        source = f"""
            from modhost.types import HooksError

            def register(on):
                @on("command.run")
                async def run(api, e, next):
                    try:
                        return {{"text": str({expression})}}
                    except HooksError as error:
                        return {{"text": error.message}}
            """
        return modkit.load(write("probe.py", source), **settings)

    return load


def test_stubs_answer_calls_and_the_latest_match_wins(modkit, command_mod):
    command_mod('(await api.http.fetch(e["args"]))["text"]')
    assert 'stub("http.fetch"' in modkit.command("x", "https://a.invalid")["text"]
    heard = modkit.stub("http.fetch", lambda e: {"value": {"text": e["url"][8:]}})
    modkit.stub("http.fetch", {"deny": "down"}, matcher={"url": "https://b.invalid"})
    assert modkit.command("x", "https://a.invalid") == {"text": "a.invalid"}
    assert modkit.command("x", "https://b.invalid")["text"].endswith("down")
    assert heard == [{"url": "https://a.invalid"}]


def test_a_stub_can_stand_for_the_embedders_method(modkit, command_mod):
    command_mod('await api.shop.price({"sku": 7})')
    modkit.stub("shop.price", lambda e: {"value": e["sku"] * 2})
    assert modkit.command("x") == {"text": "14"}


@pytest.mark.parametrize("answer", [lambda e: 1 / 0, {"valu": 1}])
def test_a_broken_stub_fails_the_test(modkit, command_mod, answer):
    command_mod("await api.store.keys()")
    modkit.stub("store.keys", answer)
    with pytest.raises(AssertionError, match=r"a stub failed: on store\.keys"):
        modkit.command("x")


def test_a_misspelt_stub_is_refused_and_forgotten(modkit):
    with pytest.raises(LoadError, match="Did you mean"):
        modkit.stub("tool.cal", {})
    modkit.stub("tool.call", {"result": 1})
    assert modkit.call("A") == {"result": 1}


def test_files_are_confined_to_the_kits_folder(modkit, command_mod, write):
    command_mod('await api.fs.read(e["args"])')
    (modkit.folder / "a.txt").write_text("inside")
    assert modkit.command("x", "a.txt") == {"text": "inside"}
    assert "grant" in modkit.command("x", str(write("b.txt", "outside")))["text"]


def test_env_and_store(modkit, command_mod):
    mod = command_mod(
        'await api.store.set("b", [await api.store.get("a"), await api.env.get("C")])',
        store={"a": 1},
    )
    modkit.env["C"] = "c"
    modkit.command("x")
    assert modkit.stored(mod) == {"a": 1, "b": [1, "c"]}


def test_timers_fire_in_order_and_finish_their_work(modkit, write):
    source = """
        def register(on):
            @on("session.start")
            async def start(api, e, next):
                async def tick():
                    await api.fs.write("tick", "")
                    api.ui.toast(str(await api.clock.now()))
                api.clock.every(1000, tick)
                api.clock.after(1500, tick)
                api.clock.after(1700, tick).cancel()
                return await next(e)
        """
    modkit.load(write("ticker.py", source))
    modkit.clock.advance(999)
    assert modkit.notices == []
    modkit.clock.advance(2001)
    assert [notice.text for notice in modkit.notices] == ["1000", "1500", "2000", "3000"]


def test_a_hook_may_wait_for_the_clock(modkit, command_mod):
    command_mod("await api.clock.sleep(60_000) or await api.clock.now()")
    waiting = modkit.start("command.run", {"command": "x"})
    modkit.clock.advance(59_999)
    assert not waiting.done()
    modkit.clock.advance(5)
    assert waiting.result() == {"text": "60000"}
    modkit.start("command.run", {"command": "x"})  # Left waiting, which must not hang the end.


def test_an_inline_policy_is_asked_before_the_stubbed_tool(modkit):
    def policy(on):
        on("tool.check", {"tool": "Bash"}, lambda api, e, next: {"decision": "ask"})

    modkit.load(policy, tier="prepend")
    ran = modkit.stub("tool.call", {"result": 1})
    modkit.answer("No", "Yes")
    assert "deny" in modkit.call("Bash") and ran == []
    assert modkit.call("Bash") == {"result": 1}
    assert len(modkit.questions) == 2
    assert "policy" in [link.mod for link in modkit.trace.links]


def test_a_stubbed_stream(modkit, command_mod):
    command_mod('[chunk async for chunk in api.process.spawn({"argv": ["ls"]})]')
    assert "no stub" in modkit.command("x")["text"]
    modkit.stub("process.spawn", {"value": {"code": 0}}, chunks=[{"stream": "stdout", "text": "a"}])
    assert modkit.command("x") == {"text": "[{'stream': 'stdout', 'text': 'a'}]"}


def test_a_drawing_can_be_used(modkit, write):
    source = """
        def register(on):
            names = []

            @on("ui.render")
            async def draw(api, e, next):
                ui = api.ui.resolve(e)
                return ui.Box(
                    [ui.Text(name) for name in names],
                    ui.Input(key="name", onSubmit=lambda name: names.append(name)),
                    ui.Button("Clear", onPress=lambda: names.clear()),
                )
        """
    modkit.load(write("names.py", source))
    pane = modkit.draw()
    pane.enter("name", "Ada")
    assert pane.text == "AdaClear"
    pane.press("Clear")
    assert pane.find(type="Text") == []
    with pytest.raises(ValueError, match="Clear"):
        pane.press("Clean")


def test_the_plugin_costs_other_projects_no_import(write, tmp_path):
    write("test_a.py", "import sys\ndef test_a(): assert 'modhost' not in sys.modules")
    assert subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path).returncode == 0


def test_the_types_agree_with_the_catalogue():
    for name, event in EVENTS.items():
        if typed := getattr(types, name.title().replace(".", ""), None):
            assert typed.__required_keys__ == set(event.fields.required), name
    for noun, protocol in typing.get_type_hints(types.Api).items():
        methods = {f"{noun}.{method}" for method in vars(protocol) if not method.startswith("_")}
        assert methods - CALLS.keys() <= {"ui.resolve"}
