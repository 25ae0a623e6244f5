"""What a failed hook does to its event, and what core's own troubles do to the hooks."""

import contextvars
import datetime
import math

import anyio
import pytest

from chain.stage import SANDBOXED, On, do
from modhost import HookFailed, InvalidValue, LimitExceeded, Trace

pytestmark = pytest.mark.anyio

MINE = ("return", {"result": "mine"})
FAULTS = [
    ("throw", "throw"),
    ("return", "misreturn"),
    (("return", "junk"), "misreturn"),
    (("return", {"other": 1}), "misreturn"),
]
OBSERVERS = {
    "python": """
        def register(on):
            @on("tool.call")
            async def watch(api, e, next):
                await api.test.call({"at": "before"})
                result = await next(e)
                await api.test.call({"at": "after"})
                return result
    """,
    "javascript": """
        export function register(on) {
          on("tool.call", async ($, e, next) => {
            await $.test.call({ at: "before" });
            const result = await next(e);
            await $.test.call({ at: "after" });
            return result;
          });
        }
    """,
}


class Trouble(Exception):
    pass


async def troubled(e):
    raise Trouble("a secret")


async def test_a_guard_that_fails_refuses(stage, runtime):
    mod = await stage.puppet(runtime)
    for step, cause in FAULTS:
        answer = await stage.run(a=step)
        assert answer["deny"] == f"a guards tool.call and failed ({cause})"
        assert answer["failure"].items() > {"mod": "a", "cause": cause, "coreRan": False}.items()
    assert "no result" in (await stage.run(a="return"))["failure"]["message"]
    assert stage.core.seen == []
    late = await stage.run(a=["next", "throw"])
    assert late["failure"] == {"mod": "a", "cause": "throw", "coreRan": True}
    assert ("result" in late, len(stage.core.seen), mod.status) == (False, 1, "loaded")


async def test_a_guard_that_traps_refuses_from_then_on(stage):
    mod = await stage.puppet("c")
    for steps in "trap", "next":
        assert (await stage.run(a=steps))["failure"]["cause"] == "crash"
    assert (stage.core.seen, mod.status, mod.refusing) == ([], "crashed", True)


async def test_the_failure_field_survives_the_hooks_above(stage, runtime):
    await stage.puppet(runtime, "a")
    await stage.puppet(runtime, "b")
    answer = await stage.run(a=["next", ("return", {"deny": "reworded"})], b="throw")
    assert (answer["deny"], answer["failure"]["mod"]) == ("reworded", "b")


async def test_with_on_failure_skip_the_links_below_run_exactly_once(stage, runtime):
    await stage.puppet(runtime, on_failure="skip")
    rewrite = {"command": "x"}
    for step, _ in FAULTS:
        for before, seen, word in [
            ([], "ls", "skipped"),
            ([("next", rewrite)], "x", "kept"),
            ([("start", rewrite)], "x", "kept"),
        ]:
            answer = await stage.run(a=[*before, step], trace=(trace := Trace()))
            assert (answer, trace.core_runs, trace.links[0].outcome) == ({"result": seen}, 1, word)
    with pytest.raises(Trouble):
        await stage.run(troubled, a=["try", "next", "return"])


@pytest.mark.parametrize("runtime", SANDBOXED)
async def test_an_observer_that_fails_is_skipped(stage, runtime):
    if runtime == "c":
        steps = [("call", {"at": "before"}), "next", ("call", {"at": "after"})]
        mod = await stage.puppet("c", features=["observer"], scripts={"a": steps})
    else:
        mod = await stage.load(runtime, "a", OBSERVERS[runtime], observer=True)
    for moment in "before", "after":

        async def fail(e, moment=moment):
            assert e["at"] != moment

        stage.on_call = fail
        assert await stage.run() == {"result": "ls"}
    assert (mod.guard, len(stage.core.seen), stage.failures) == (False, 2, [("a", "throw")] * 2)


async def test_a_failed_guard_of_what_feeds_the_model_raises(stage, runtime):
    await stage.puppet(runtime, "a", On("tool.describe"))
    await stage.puppet(runtime, "b", On("tool.describe"))
    for steps, core_ran in ("throw", False), (["next", "throw"], True):
        e = {"tool": "Bash", "description": "x", **do(a="next", b=steps)}
        with pytest.raises(HookFailed) as caught:
            await stage.session.dispatch("tool.describe", e)
        assert (caught.value.mod, caught.value.cause) == ("b", "throw")
        with pytest.raises(HookFailed) as caught:
            await stage.session.dispatch("tool.describe", e, lambda e: {"description": "y"})
        assert caught.value.core_ran == core_ran
    assert set(stage.failures) == {("b", "throw")}


async def test_a_refusal_that_comes_too_late_is_a_failure(stage, runtime):
    await stage.puppet(runtime, "a", On("prompt.submit", catches=True), on_failure="skip")
    drop = ("return", {"drop": "no"})

    async def submit(**roles):
        e = {"text": "hi", **do(**roles)}
        return await stage.session.dispatch("prompt.submit", e, lambda e: {"text": "sent"})

    assert await submit(a="throw", a_catch=drop) == {"drop": "no"}
    assert await submit(a=["next", drop], a_catch="throw") == {"text": "sent"}
    assert await submit(a=["next", "throw"], a_catch=drop) == {"text": "sent"}


async def test_a_handler_learns_why_and_whether_next_was_called(stage, runtime):
    await stage.puppet(runtime, "a", On(catches=True))
    for steps, called in [
        ("throw", False),
        (["next", "throw"], True),
        (["start", "throw"], True),
        (("next", {"tool": "Read"}), False),
    ]:
        context = (await stage.run(a=steps, a_catch="context"))["result"]
        assert (context["called"], context["error"]["kind"]) == (called, "throw")
    assert "pinned" in context["error"]["message"]
    assert (len(stage.core.seen), stage.failures) == (2, [])


async def test_a_handlers_next_replays(stage, runtime):
    await stage.puppet(runtime, "a", On(catches=True))
    x, y = ("next", {"command": "x"}), ("next", {"command": "y"})
    assert await stage.run(a=[x, "throw"], a_catch=[y, "tag"]) == {"result": ["a", "x"]}
    assert await stage.run(a="throw", a_catch=[y, x]) == {"result": "y"}
    assert await stage.run(a="throw", a_catch="both") == {"result": [{"result": "ls"}] * 2}
    assert stage.core.commands == ["x", "y", "ls"]


async def test_a_handler_that_fails_leaves_the_failure_rule(stage, runtime):
    await stage.puppet(runtime, "a", On(catches=True))
    await stage.puppet(runtime, "b", On(catches=True), on_failure="skip")
    for step, _ in FAULTS:
        assert (await stage.run(a="throw", a_catch=step))["failure"]["cause"] == "throw"
        assert await stage.run(b="throw", b_catch=step) == {"result": "ls"}


async def test_one_mods_hooks_are_one_link(stage, runtime):
    await stage.puppet(runtime, "a", On(), On(matcher={}), on_failure="skip")
    rewrite, trace = ("next", {"command": "x"}), Trace()
    answer = await stage.run(a=[rewrite, "tag"], a_inner=["next", "tag"], trace=trace)
    assert (answer, len(trace.links)) == ({"result": ["a", ["a", "x"]]}, 1)
    assert await stage.run(a=["try", "next"], a_inner="throw") == {"result": {"caught": "boom"}}
    # Uncaught, the whole link is skipped, and the earlier hook's rewrite is lost.
    assert await stage.run(a=rewrite, a_inner="throw") == {"result": "ls"}


async def test_the_nearest_handler_answers_for_the_whole_link(stage, runtime):
    await stage.puppet(runtime, "a", On(catches=True), On(matcher={}))
    await stage.puppet(runtime, "b", On(catches=True), On(matcher={}, catches=True))
    assert await stage.run(a_inner="throw", a_catch=["next", "tag"]) == {"result": ["a", "ls"]}
    answer = await stage.run(b=["next", "tag"], b_inner="throw", b_inner_catch=MINE)
    assert answer == {"result": "mine"}


async def test_a_skipped_link_keeps_the_call_that_its_later_hook_has_in_flight(stage, runtime):
    await stage.puppet(runtime, "a", On(), On(matcher={}), on_failure="skip")
    running = anyio.Event()

    async def core(e):
        running.set()
        await anyio.sleep(0.02)
        return {"result": "kept"}

    stage.on_call = lambda e: running.wait()
    answer = await stage.run(core, a=["start", ("call", {}), "throw"], a_inner="next")
    assert answer == {"result": "kept"}


async def test_cores_exception_reaches_the_caller_and_is_no_hooks_failure(stage, runtime):
    await stage.puppet(runtime, "a", On(catches=True), On(matcher={}))
    await stage.puppet(runtime, "b", On(catches=True), on_failure="skip")
    error = Trouble()

    async def core(e):
        raise error

    for steps in "tail", "next", "both":
        with pytest.raises(Trouble) as caught:
            await stage.run(core, a=steps, a_inner="next", b="next", a_catch=MINE, b_catch=MINE)
        assert caught.value is error
    assert stage.failures == []
    assert "secret" not in (await stage.run(troubled, a=["try", "next"]))["result"]["caught"]


async def test_core_runs_in_the_callers_context_and_a_limited_number_of_times(stage, runtime):
    await stage.puppet(runtime)
    request, seen = contextvars.ContextVar("request"), []
    request.set("mine")

    async def core(e):
        seen.append((request.get(), anyio.get_current_task().id))
        return {"result": 1}

    with pytest.raises(LimitExceeded, match=r"Limits\.core_runs"):
        await stage.run(core, a=["next"] * 20)
    assert seen == [("mine", anyio.get_current_task().id)] * 8


async def test_a_hook_cannot_cancel_core(stage, runtime):
    await stage.puppet(runtime)
    running, finished = anyio.Event(), []

    async def core(e):
        running.set()
        await anyio.sleep(0.03)
        finished.append(e)
        return {"result": "late"}

    stage.on_call = lambda e: running.wait()
    assert await stage.run(core, a=["start", ("call", {}), MINE]) == {"result": "mine"}
    running = anyio.Event()
    refusal = await stage.run(core, a=["start", ("call", {}), "throw"])
    assert (refusal["failure"]["coreRan"], len(finished)) == (True, 2)


async def test_cancelling_a_dispatch_cancels_core_and_the_hooks_calls(stage, runtime):
    await stage.puppet(runtime, "a")
    await stage.puppet("c", "b")

    async def cancel_and_hang(e):
        scope.cancel()
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    stage.on_call = cancel_and_hang
    for roles in {}, {"a": "next", "b": "next"}, {"a": ("call", {})}, {"b": ("call", {})}:
        ended = anyio.Event()
        with anyio.CancelScope() as scope:
            await stage.run(cancel_and_hang, **roles)
        await ended.wait()
    assert (await stage.run(a="next"), stage.failures) == ({"result": "ls"}, [])


async def test_a_bad_value_from_the_embedder_raises_and_blames_nobody(stage, runtime):
    mod = await stage.puppet(runtime, "a", On(catches=True))
    for bad in b"x", {1: 2}, {1}, math.nan, datetime.date.min, "x" * (9 << 20):
        with pytest.raises(InvalidValue):
            await stage.run(fields={"bad": bad})
        with pytest.raises(InvalidValue):
            await stage.run(lambda e, bad=bad: {"result": bad}, a=["try", "next"], a_catch=MINE)
    assert (stage.failures, mod.status) == ([], "loaded")


async def test_handing_back_an_odd_answer_of_cores_is_no_failure(stage, runtime):
    await stage.puppet(runtime)
    for odd in {"z": 1.0, "1": 2}, [1], "text", None:
        for steps in "tail", "next", ["next", "next"]:
            assert await stage.run(lambda e, odd=odd: odd, a=steps) == odd
    reordered = ["next", "next", ("return", {"1": 2, "z": 1})]
    assert await stage.run(lambda e: {"z": 1.0, "1": 2}, a=reordered) == {"1": 2, "z": 1}
    assert stage.failures == []
