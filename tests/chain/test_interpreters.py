"""What takes a language of its own to say: freezing, regular expressions, signals and timers."""

import anyio
import pytest

pytestmark = pytest.mark.anyio

PYTHON = """
import asyncio
import re


def register(on):
    kept = []

    @on("tool.call", {"command": "write"})
    async def write(api, e, next):
        refused = 0
        for change in lambda: e.update(a=1), lambda: e["deep"][0].clear(), lambda: e["deep"].pop():
            try:
                change()
            except TypeError:
                refused += 1
        return {"result": refused}

    @on("tool.call", {"command": re.compile("^RM ", re.IGNORECASE)})
    async def remove(api, e, next):
        return {"deny": "matched"}

    @on("tool.call", {"command": "edit"})
    async def edit(api, e, next):
        result = await next(e)
        result["result"] = "edited"
        return result

    @on("tool.call", {"command": "keep"})
    async def keep(api, e, next):
        kept.append(next)
        return {"result": "kept"}

    @on("tool.call", {"command": "late"})
    async def late(api, e, next):
        try:
            return await kept[0](e)
        except Exception as error:
            return {"result": str(error)}

    @on("tool.call", {"command": "signal"})
    async def signal(api, e, next):
        await api.test.call({"aborted": next.signal.aborted})
        await next.signal.wait()
        await api.test.call({"aborted": next.signal.aborted})

    @on("tool.call", {"command": "timer"})
    async def timer(api, e, next):
        api.clock.after(20, lambda: api.test.call({"from": "timer"}))
        return {"result": "set"}

    @on("test.call", {"from": "origin"})
    async def origin(api, e, next):
        return {"value": next.origin}

    @on("tool.call", {"command": "origin"})
    async def ask(api, e, next):
        return {"result": await api.test.call({"from": "origin"})}

    @on("tool.call", {"command": "together"})
    async def together(api, e, next):
        both = await asyncio.gather(api.test.call({}), api.test.call({}))
        await asyncio.sleep(0.001)
        return {"result": both}

    @on("tool.call", {"command": "forget"})
    async def forget(api, e, next):
        api.test.call({"n": 1})
        later = api.test.call({"n": 2})
        await api.clock.sleep(20)
        try:
            await later
        except Exception:
            return {"result": "seen"}
"""
JAVASCRIPT = """
export function register(on) {
  let kept;
  on("tool.call", { command: "write" }, ($, e) => {
    let result = 0;
    for (const change of [() => (e.a = 1), () => delete e.deep[0].a, () => e.deep.pop()]) {
      try { change(); } catch (error) { result += error instanceof TypeError; }
    }
    return { result };
  });
  on("tool.call", { command: /^RM /i }, () => ({ deny: "matched" }));
  on("tool.call", { command: "edit" }, async ($, e, next) => {
    const result = await next(e);
    result.result = "edited";
    return result;
  });
  on("tool.call", { command: "keep" }, ($, e, next) => {
    kept = next;
    return { result: "kept" };
  });
  on("tool.call", { command: "late" }, ($, e) =>
    kept(e).catch((error) => ({ result: error.message })));
  on("tool.call", { command: "signal" }, async ($, e, next) => {
    const fired = new Promise((resolve) => next.signal.addEventListener("abort", resolve));
    await $.test.call({ aborted: next.signal.aborted });
    await fired;
    await $.test.call({ aborted: next.signal.aborted });
  });
  on("tool.call", { command: "timer" }, ($) => {
    $.clock.after(20, () => $.test.call({ from: "timer" }));
    return { result: "set" };
  });
  on("test.call", { from: "origin" }, ($, e, next) => ({ value: next.origin }));
  on("tool.call", { command: "origin" }, async ($) =>
    ({ result: await $.test.call({ from: "origin" }) }));
  on("tool.call", { command: "together" }, async ($) => {
    const result = await Promise.all([$.test.call({}), $.test.call({})]);
    await new Promise((resolve) => setTimeout(resolve, 1));
    return { result };
  });
}
"""


@pytest.fixture(params=["native", "python", "javascript"])
def runtime(request):
    return request.param


@pytest.fixture
async def command(stage, runtime):
    await stage.load(runtime, "a", JAVASCRIPT if runtime == "javascript" else PYTHON)
    return lambda command, **fields: stage.run(fields={"command": command, **fields})


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.002)


async def test_the_event_is_frozen_at_every_depth(command):
    assert await command("write", deep=[{"a": 1}]) == {"result": 3}


async def test_a_regular_expression_matches_with_its_flags(command):
    assert await command("rm -rf") == {"deny": "matched"}
    assert await command(["ls", "Rm x"]) == {"deny": "matched"}
    assert await command("farm x") == {"result": "farm x"}


async def test_a_result_edited_in_place_counts(command):
    assert await command("edit") == {"result": "edited"}


async def test_next_rejects_once_its_hook_has_settled(stage, command):
    await command("keep")
    assert (await command("late"))["result"].startswith("a: next() was called after")
    assert stage.core.seen == []


async def test_cancelling_the_dispatch_fires_the_signal(stage, command):
    async with anyio.create_task_group() as group:
        group.start_soon(command, "signal")
        await until(lambda: stage.calls)
        await anyio.sleep(0.02)
        group.cancel_scope.cancel()
    await until(lambda: len(stage.calls) == 2)
    assert stage.calls == [{"aborted": False}, {"aborted": True}]


async def test_a_timer_outlives_its_hook(stage, command):
    assert await command("timer") == {"result": "set"}
    await until(lambda: stage.calls)
    assert stage.calls == [{"from": "timer"}]


async def test_a_call_has_its_mod_as_origin(command):
    origin = {"plugin": "a", "tier": "user", "pluginId": "a@inline"}
    assert await command("origin") == {"result": origin}


async def test_a_hook_awaits_two_calls_at_once_and_then_a_timer(stage, command):
    async def meet(e):
        await until(lambda: len(stage.calls) == 2)
        return "met"

    stage.on_call = meet
    assert await command("together") == {"result": ["met", "met"]}


@pytest.mark.parametrize("runtime", ["native", "python"])
async def test_a_rejection_that_nothing_awaits_is_logged(stage, command):
    async def fail(e):
        raise KeyError

    stage.on_call = fail
    assert await command("forget") == {"result": "seen"}
    (notice,) = [each for each in stage.notices if each.details.get("level") == "unhandled"]
    assert "a: $.test.call:" in notice.text


async def test_work_that_outlives_a_native_hook_stays_that_hooks(stage):
    async def watch(api, e, next):
        if e.get("from") == "timer":
            return {"value": "it heard its own call, which so never gets to the provider"}
        if next.event == "tool.call":
            for _ in range(2):
                api.clock.after(0, lambda: api.test.call({"from": "timer"}))
        return await next(e)

    async def other(api, e, next):
        return await next(e)

    def register(on):
        on("*", watch)
        on("tool.call", other)

    await stage.session.load(register, name="a")
    await stage.puppet("c", "b")
    await stage.run()
    await until(lambda: len(stage.calls) == 2)


@pytest.mark.parametrize("tail", [True, False])
async def test_250_hooks_deep_in_one_mod(stage, runtime, tail):
    python = """
        def register(on):
            for _ in range(250):
                @on("tool.call", {})
                async def hook(api, e, next):
                    if e["tail"]:
                        return await next({**e, "command": e["command"] + 1})
                    return {"result": (await next(e))["result"] + 1}
    """
    javascript = """
        export function register(on) {
          for (let n = 0; n < 250; n++) {
            on("tool.call", {}, async ($, e, next) => {
              if (e.tail) return next({ ...e, command: e.command + 1 });
              return { result: (await next(e)).result + 1 };
            });
          }
        }
    """
    await stage.load(runtime, "a", javascript if runtime == "javascript" else python)
    assert await stage.run(fields={"command": 0, "tail": tail}) == {"result": 250}


async def test_import_module_finds_a_mods_own_module(stage, write):
    write("split/.claude-plugin/plugin.json", '{"name": "split"}')
    write("split/hooks/hooks.json", '{"modules": ["./main.py"]}')
    write("split/hooks/rules.py", "WORD = 'own'")
    main = """
        import rules
        from importlib import import_module

        def register(on):
            @on("tool.call")
            def hook(api, e, next):
                return {"result": [import_module("rules") is rules, import_module("json").dumps(1)]}
    """
    await stage.session.load(write("split/hooks/main.py", main).parents[1])
    assert await stage.run() == {"result": [True, "1"]}
