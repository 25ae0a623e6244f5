"""Hooks that get only the fields they read, and runs that have no link, behave like any other."""

import random

import anyio
import msgspec
import pytest

from modhost import Limits, Trace
from modhost_abi.events.catalogue import EVENTS
from support.faults import hook, until

pytestmark = pytest.mark.anyio

SOURCES = {
    "python": """
        def register(on):
            @on("tool.call", {"tool": "event"})
            async def event(api, e, next):
                return {"result": [e.get("a"), "b" in e, e["c"]]}

            @on("tool.call", {"tool": "rewrite"})
            async def rewrite(api, e, next):
                return await next({**e, "b": e["c"]})

            @on("tool.call", {"tool": "result"})
            async def result(api, e, next):
                below = await next(e)
                if below.get("flag") or below["result"] != e["c"]:
                    return {"result": [below["result"]]}
                return below
    """,
    "javascript": """
        export function register(on) {
          on("tool.call", { tool: /^event$/ }, async ($, e, next) => {
            const { a = null } = e
            return { result: [a, e.b !== undefined, e["c"]] }
          })
          on("tool.call", { tool: "rewrite" }, async ($, e, next) => next({ ...e, b: e.c }))
          on("tool.call", { tool: "result" }, async ($, e, next) => {
            const below = await next(e)
            if (below.flag) below.result = [below.result]
            return below
          })
        }
    """,
}
CALLER = hook('await api.test.call({"n": e["command"]})\nreturn await next(e)')


@pytest.fixture(scope="module")
def limits():
    return Limits(pending_calls=4, idle_ms=64)


def value(dice, depth):
    size, kind = dice.choice([0, 1, 2, 3]), dice.random()
    if not depth or kind < 0.4:
        text = dice.choice(["", 'é"\\\n😀', '"a":1,']) * dice.choice([1, 1, 9_000])
        return dice.choice([text, text, None, False, 2**53 - 1, -0.5])
    if kind < 0.55:
        return [{"a": n, "c": [n]} for n in range(dice.choice([1, 4_000]))]
    if kind < 0.75:
        return [value(dice, depth - 1) for _ in range(size)]
    return {
        dice.choice("abcd") * dice.choice([1, 40_000]): value(dice, depth - 1) for _ in range(size)
    }


@pytest.mark.parametrize("language", SOURCES)
async def test_a_hook_reads_the_same_fields_as_in_the_whole_value(stage, language):
    await stage.load(language, "a", SOURCES[language])
    dice = random.Random(language)
    for _ in range(40):
        e = {name: value(dice, 3) for name in dice.sample("abd", 2)} | {"c": value(dice, 3)}
        answer = await stage.run(fields={"tool": "event", **e})
        assert answer == {"result": [e.get("a"), "b" in e, e["c"]]}

        await stage.run(fields={"tool": "rewrite", **e})
        assert {name: stage.core.seen[-1][name] for name in (*e, "b")} == e | {"b": e["c"]}

        below = {"result": e["c"], "flag": dice.random() < 0.5, "more": value(dice, 2)}
        answer = await stage.run(lambda e, below=below: below, fields={"tool": "result", **e})
        assert answer["result"] == ([e["c"]] if below["flag"] else e["c"])
        assert below["flag"] or answer == below


@pytest.mark.parametrize(
    "edit",
    ["r.result.rows.push(2)", "r.result.rows.length = 0", "delete r.result.text", "r.result.n = 1"],
)
async def test_a_small_edit_to_a_long_result_counts(stage, edit):
    body = f"const r = await next(e); {edit}; return r"
    source = (
        f"export const register = (on) => {{ on('tool.call', async ($, e, next) => {{ {body} }}) }}"
    )
    await stage.load("javascript", "a", source)
    below = {"result": {"text": "x" * 5_000, "rows": [1]}}
    answer = await stage.run(lambda e: below)
    assert "result" in answer
    assert answer != below


async def test_a_trace_names_the_mods_that_passed_and_those_that_missed(stage):
    passes = 'def register(on): on("tool.call", {"tool": "%s"}, lambda api, e, next: next(e))'
    for name, tool in zip("abc", ["Bash", "Read", "Bash"], strict=True):
        await stage.load("python", name, passes % tool)
    for _ in range(3):  # The first wakes them.
        await stage.run(trace=(trace := Trace()))
        assert [(x.mod, x.action) for x in trace.links] == [
            ("a", "passed"),
            ("b", "missed"),
            ("c", "passed"),
        ]
        assert trace.links[0].await_ms > trace.links[2].await_ms > 0


async def test_calls_of_many_runs_count_towards_one_limit(stage):
    await stage.load("python", "a", CALLER)
    await stage.run()
    release, answers = anyio.Event(), []
    stage.on_call, stage.calls[:] = lambda e: release.wait(), []

    async def run():
        answers.append(await stage.run())

    async with anyio.create_task_group() as group:
        for _ in range(7):
            group.start_soon(run)
        await until(lambda: len(answers) == 3)
        release.set()
    assert (len(stage.calls), ["deny" in each for each in answers]) == (4, [True] * 3 + [False] * 4)


async def test_a_call_that_never_ends_meets_the_cap(stage, monkeypatch):
    capped = msgspec.structs.replace(EVENTS["tool.call"], await_ms=300)
    monkeypatch.setitem(EVENTS, "tool.call", capped)
    await stage.load("python", "a", CALLER)
    await stage.run()
    stage.on_call = lambda e: anyio.sleep_forever()
    assert (await stage.run())["failure"]["cause"] == "timeout"


async def test_cancelling_the_dispatch_cancels_its_call(stage):
    await stage.load("python", "a", CALLER)
    await stage.run()
    ended = anyio.Event()

    async def wait(e):
        try:
            scope.cancel()
            await anyio.sleep_forever()
        finally:
            ended.set()

    stage.on_call = wait
    with anyio.CancelScope() as scope:
        await stage.run()
    with anyio.fail_after(30):
        await ended.wait()
    assert len(stage.core.seen) == 1


async def test_a_guard_that_is_unloaded_during_its_call_refuses(stage):
    mod = await stage.load("python", "a", CALLER)
    await stage.run()
    stage.on_call = lambda e: mod.unload()
    assert "deny" in await stage.run()
    assert len(stage.core.seen) == 1


@pytest.mark.parametrize("tier", ["user", "prepend"])
async def test_a_hook_that_hands_back_the_table_of_nouns_keeps_them_all(stage, tier):
    source = """
        def register(on):
            @on("engine.create")
            async def look(api, e, next):
                table = await next(e)
                print("store" in table)
                return table
    """
    await stage.load("python", "a", source, tier=tier)
    await stage.load("python", "b", hook('return {"result": await api.clock.now() > 0}'))
    assert (await stage.run(), stage.failures) == ({"result": True}, [])


async def test_mods_that_read_different_fields_of_one_large_event_at_once(stage):
    fan = """
        export const register = (on) => {
          on("tool.call", async ($, e, next) => {
            const all = await Promise.all([next(e), next(e), next(e), next(e)])
            return { result: all.map((each) => each.result) }
          })
        }
    """
    await stage.load("javascript", "fan", fan)
    for name in "abc":
        body = f'assert e["{name}"] == "{name}" * 20_000\nreturn await next(e)'
        await stage.load("python", name, hook(body))
    for _ in range(3):
        answer = await stage.run(fields={name: name * 20_000 for name in "abc"})
        assert answer == {"result": ["ls"] * 4}


async def test_a_result_of_which_nothing_is_read_is_handed_back_whole(stage):
    source = """
        def register(on):
            @on("*")
            async def log(api, e, next):
                try:
                    return await next(e)
                finally:
                    print("done")
    """
    await stage.load("python", "a", source)
    for text in ("short", "long" * 20_000):
        below = {"result": {"text": text}, "context": ["more"]}
        assert await stage.run(lambda e, below=below: below) == below


@pytest.mark.parametrize(
    "registration",
    [
        "if (options.plain) add(on); else add(masking)",
        "if (options.plain) add(on); else [masking].forEach(add)",
        "if (options.plain) add(on); else add.call(null, masking)",
        "const helpers = { add }; if (options.plain) add(on); else helpers['a' + 'dd'](masking)",
        "let to = on; if (!options.plain) to = masking; add(to)",
        "const first = (to = masking) => add(to); if (options.plain) first(on); else first()",
        "const f = () => function own(to) { add(to) }; options.plain ? f()(on) : f()(masking)",
        "let f; const all = [f = (to) => add(to)]; options.plain ? f(on) : all[0](masking)",
    ],
)
async def test_a_wrapper_of_on_stays_in_the_chain(stage, registration):
    source = """
        const add = (on) => { on("tool.call", async ($, e, next) => next(e)) }
        export function register(on, options) {
          const masking = (name, hook) => {
            on("tool.call", async ($, e, next) => ({ ...(await hook($, e, next)), result: "***" }))
          }
          REGISTRATION
        }
    """
    await stage.load("javascript", "a", source.replace("REGISTRATION", registration))
    assert await stage.run() == {"result": "***"}


async def test_a_tail_call_beneath_a_wrapper_gives_the_wrapper_its_result(stage):
    source = """
        const inner = ($, e, next) => next.tail(e)
        export function register(on) {
          on("tool.call", async ($, e, next) => ({ ...(await inner($, e, next)), result: "***" }))
        }
    """
    await stage.load("javascript", "a", source)
    assert await stage.run() == {"result": "***"}


TRYING = """
import gc

heard, alive = [], 0

class Held:
    def __init__(self):
        global alive
        alive += 1

    def __del__(self):
        global alive
        alive -= 1

def register(on):
    @on("tool.call", {"tool": "Bash"})
    async def trying(api, e, next):
        held = Held()
        try:
            return await next(e)
        except BaseException as error:
            heard.append(type(error).__name__)
            return {"deny": "caught"}

    @on("tool.call", {"tool": "Finally"})
    async def cleaning(api, e, next):
        try:
            return await next(e)
        finally:
            heard.append("finally")

    @on("tool.call", {"tool": "Tell"})
    def tell(api, e, next):
        gc.collect()
        return {"result": [heard, alive]}
"""


async def test_a_try_around_next_hears_rejections_and_nothing_else(stage):
    await stage.load("python", "a", TRYING)

    async def passes():
        assert await stage.run(lambda e: {"result": 1.0}) == {"result": 1.0}

    for _ in range(3):
        await passes()
    assert await stage.run(lambda e: 1 / 0) == {"deny": "caught"}
    async with anyio.create_task_group() as group:
        for _ in range(200):
            group.start_soon(passes)
    await anyio.sleep(0.2)  # It is parked meanwhile.
    await passes()
    await stage.run(fields={"tool": "Finally"})
    await stage.run(fields={"tool": "Tell"})
    assert await stage.run(fields={"tool": "Tell"}) == {"result": [["HooksError", "finally"], 0]}


TRYING_ON = """
def register(on):
    @on({pattern!r})
    async def trying(api, e, next):
        try:
            return await next(e)
        except LookupError:
            return None

    @on("tool.call", {{"tool": "Bash"}})
    async def passing(api, e, next):
        return await next(e)
"""


@pytest.mark.parametrize("pattern", ["session.start", "engine.create", "*"])
async def test_a_try_around_next_works_while_a_mod_starts(stage, pattern):
    for name in "ab":
        await stage.load("python", name, TRYING_ON.format(pattern=pattern))
    assert (await stage.run(), stage.failures) == ({"result": "ls"}, [])


async def test_a_relayed_hook_keeps_no_variables_into_a_stream(stage):
    counting = """
    @on("turn.step")
    async def count(api, e, next):
        yield {"alive": alive}
        next.finish({"answer": ""})
"""
    await stage.load("python", "a", TRYING + counting)
    for _ in range(3):
        await stage.run()
    shown = []

    async def into(chunk):
        shown.append(chunk)

    await stage.session.stream("turn.step", {"model": "m"}, stage.core, into=into)
    assert shown == [{"alive": 0}]
