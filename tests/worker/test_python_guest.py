"""How the Python guest runs hooks, calls, timers and streams."""

import pytest

from modhost_abi.wire import kinds
from worker.python_driver import hook_source


def plain_source(body):
    """A mod that never mentions asyncio, whose hooks therefore run in bare tasks."""
    return hook_source(body).replace("asyncio, ", "")


def test_a_run_inherits_the_context_of_the_top_level_and_keeps_its_own(make):
    head = "import contextvars\nuser = contextvars.ContextVar('user')\nuser.set('nobody')\n"
    mod = make(hook_source("was = user.get()\nuser.set('ann')\nreturn [was]", head=head)).load()
    assert [mod.start()[0][2] for _ in range(2)] == [["nobody"]] * 2


def test_brackets_in_strings_are_not_nesting(hook):
    value = ['"[' * 300, "\\", "{" * 300, "", '\\"[']
    assert hook(f"return {value!r}").start() == [["return", 2, value]]


def test_runs_without_asyncio_keep_their_own_contexts(make):
    body = """
        import decimal
        with decimal.localcontext(prec=e["digits"]):
            await next(e)
            api.ui.log(str(decimal.Decimal(1) / 3))
    """
    mod = make(plain_source(body)).load()
    mod.start({"digits": 1}, run=2)
    mod.start({"digits": 3}, run=3)
    assert mod.resolve(1, run=2)[0] == ["call", 2, 0, "ui.log", ["0.3"]]
    assert mod.resolve(2, run=3)[0] == ["call", 3, 0, "ui.log", ["0.333"]]


def test_a_hook_without_asyncio_hears_its_abort_and_is_then_cancelled(make):
    mod = make(plain_source("await next.signal.wait()\nawait api.store.get('a')")).load()
    assert mod.start() == []
    assert mod.step(kinds.ABORT, 2, "late") == [
        ["timer", 2, 1, 5000],
        ["call", 2, 2, "store.get", ["a"]],
    ]
    closed, thrown = mod.step(kinds.WAKE, 2, 1)
    assert (closed, thrown[:3]) == (["close", 2], ["throw", 2, "CancelledError"])


def test_the_event_is_read_only_and_its_copies_are_not(hook):
    assert hook("e['tags'][0]['a'].append(2)").start()[0][2] == "TypeError"
    mod = hook("c = copy.deepcopy(e)\nc['tags'][0]['a'].append(2)\nreturn c['tags'][0]")
    assert mod.start() == [["return", 2, {"a": [1, 2]}]]


@pytest.mark.parametrize(
    "value",
    [
        "float('nan')",
        "b'x'",
        "{1}",
        "{1: 2}",
        "{None: 2}",
        "'x' * 9_000_000",
        "(lambda a: a.append(a) or a)([])",
        "json.loads('[' * 300 + ']' * 300)",
        "__import__('functools').reduce(lambda a, _: [a], range(20_000), [])",
    ],
)
def test_a_value_that_is_not_json_fails_the_hook(hook, value):
    [[kind, _, _, message, *_]] = hook(f"return {{'result': {value}}}").start()
    assert kind == "throw"
    assert message.startswith("demo: the hook's result cannot be sent")


def test_text_for_people_may_hold_anything(hook):
    reply = hook("print('\\ud800')\nraise ValueError('\\udfff')").start()
    assert reply[0] == ["log", "info", "\\ud800"]
    assert reply[1][:6] == ["throw", 2, "ValueError", "\\udfff", "mod.py:6", 0]


def test_output_is_bounded(hook):
    reply = hook("for _ in range(5_000): print('x' * 1_000)").start()
    assert len(reply) < 100
    assert "dropped" in reply[-1][2]


def test_large_messages_are_spread_over_steps(hook):
    mod = hook("for _ in range(2): api.store.set('k', 'x' * 250_000)", messageBytes=260_000)
    [first, [_, _, timer, _]] = mod.start()
    assert first[0] == "call"
    assert [message[0] for message in mod.step(kinds.WAKE, 2, timer)] == ["call", "return"]


def test_calls_start_when_made_and_work_with_asyncio(hook):
    mod = hook("""
        async with asyncio.TaskGroup() as group:
            task = group.create_task(api.fs.read("a", as_="bytes"))
            try:
                await asyncio.wait_for(next(e), 2)
            except TimeoutError:
                pass
        return {"result": await asyncio.gather(task, api.store.get("b"))}
    """)
    call, following, timer = mod.start()
    assert call == ["call", 2, 1, "fs.read", ["a", {"as": "bytes"}]]
    assert following == ["next", 2, 2, None]
    assert timer == ["timer", 2, 3, pytest.approx(2000, abs=500)]
    assert mod.step(kinds.WAKE, 2, 3) == [["close", 2]]
    assert mod.resolve(1, "A") == [["call", 2, 4, "store.get", ["b"]]]
    assert mod.resolve(4) == [["return", 2, {"result": ["A", None]}]]


def test_abort_fires_the_signal_and_then_cancels(hook):
    mod = hook("""
        try:
            await api.clock.sleep(5, signal=next.signal)
        except Exception as error:
            api.ui.log(f"{error.name} {next.signal.reason}")
        await asyncio.Event().wait()
    """)
    assert mod.start() == [["call", 2, 1, "clock.sleep", [5]]]
    assert mod.step(kinds.ABORT, 2, "late") == [
        ["close", 1],
        ["timer", 2, 2, 5000],
        ["call", 2, 0, "ui.log", ["AbortError late"]],
    ]
    assert mod.step(kinds.WAKE, 2, 2)[0][:3] == ["throw", 2, "CancelledError"]


def test_the_budget_runs_down_within_a_step(hook):
    mod = hook("while next.budget.remainingMs > 995: pass\nreturn {'ms': next.budget['ms']}")
    assert mod.start() == [["return", 2, {"ms": 1000}]]


def test_an_interval_outlives_its_errors_but_not_a_rejection(hook):
    mod = hook("api.clock.every(10, lambda: 1 / 0)\nreturn {}")
    assert mod.start()[0] == ["call", 2, 1, "clock.every", [10]]
    again, log = mod.resolve(1)
    assert again == ["call", 2, 2, "clock.every", [10]]
    assert log[:2] == ["log", "unhandled"]
    assert mod.reject(2) == []


def test_a_generator_hook_streams_at_the_pace_of_its_reader(hook):
    body = """
        stream = next(e)
        async for chunk in stream:
            yield chunk.upper()
        next.finish({"answer": (await stream.result)["answer"] + "!"})
    """
    mod = hook(body, "turn.step")
    assert mod.start(event="turn.step", stream=True) == [["next", 2, 1, None]]
    assert mod.step(kinds.CHUNK, 2, 1, "a") == [["yield", 2, "A", 1]]
    assert mod.step(kinds.PULL, 2) == [["pull", 1]]
    assert mod.resolve(1, {"answer": "a"}) == [["return", 2, {"answer": "a!"}]]


def test_a_stream_is_left_open_for_the_host_when_its_hook_fails(hook):
    mod = hook("async for chunk in next(e):\n    yield 1 / 0", "turn.step")
    mod.start(event="turn.step", stream=True)
    assert [message[0] for message in mod.step(kinds.CHUNK, 2, 1, "a")] == ["throw"]


def test_leaving_a_stream_closes_it(hook):
    mod = hook("async for chunk in api.process.spawn(argv=['x']):\n    break\nreturn chunk")
    mod.start()
    assert ["close", 1] in mod.step(kinds.CHUNK, 2, 1, {"text": "a"})


def test_an_added_noun_can_call_the_table_below(hook):
    body = """
        base = await next(e)
        return {**base, "quota": {"left": lambda e: base.store.get(e["team"])}}
    """
    mod = hook(body, "engine.create")
    mod.start({}, event="engine.create")
    [[_, _, table]] = mod.resolve(1, {"store": {"get": True, "keys": True}})
    assert table["store"] == {"get": True, "keys": True}
    reply = mod.step(kinds.INVOKE, 3, table["quota"]["left"], [{"team": "a"}])
    assert reply == [["call", 3, 2, "store.get", ["a"]]]
    assert mod.resolve(2, b"7", run=3) == [["return", 3, {"value": 7}]]


def test_handlers_of_superseded_drawings_are_dropped(hook):
    body = """
        ui = api.ui.resolve(e)
        return ui.Box([None, 1], ui.Button("Go", onPress=lambda: api.ui.toast("went")))
    """
    mod = hook(body, "ui.render")
    trees = [mod.start({"component": "Pane"}, run=run)[0][2] for run in range(2, 22)]
    text, button = trees[-1]["children"]
    assert (text, button["props"]) == ("1", {"label": "Go", "key": "Go"})
    pressed = mod.step(kinds.INVOKE, 30, button["press"]["handle"], ["onPress", {}])
    assert pressed[0] == ["call", 30, 0, "ui.toast", ["went"]]
    stale = trees[0]["children"][1]["press"]["handle"]
    assert mod.step(kinds.INVOKE, 31, stale, ["onPress", {}])[0][0] == "throw"


def test_matchers_handlers_and_late_hooks(make):
    mod = make("""
        import re
        def register(on):
            @on("tool.call", {"command": re.compile("^rm")})
            def guard(api, e, next):
                on("turn.start", guard)
            @guard.catch
            def failed(api, e, next):
                return {"deny": next.error.kind}
            @on("session.start")
            async def start(api, e, next):
                on("turn.start", guard.function)
                return await next(e)
    """).load()
    assert mod.start(mode=kinds.RUN_IF_MATCHED) == [["miss", 2]]
    assert mod.start({"command": "rm"}, mode=kinds.RUN_IF_MATCHED)[0][2] == "RuntimeError"
    handled = mod.start(mode=kinds.HANDLE, error={"kind": "throw"})
    assert handled == [["return", 2, {"deny": "throw"}]]
    [_, hooks], _ = mod.start(hook=1, event="session.start")
    assert [hook["catches"] for hook in hooks] == [True, False, False]
    assert hooks[0]["matcher"] == {"command": {"$regex": "^rm"}}
