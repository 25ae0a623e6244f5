"""A value crosses every runtime unchanged, or is refused in plain words."""

import json
import math
from functools import reduce
from itertools import count

import pytest

from chain.stage import On
from modhost import InvalidValue
from support.cc import compile_c

pytestmark = pytest.mark.anyio


def nested(depth, wrap=lambda inner: [inner]):
    return reduce(lambda inner, _: wrap(inner), range(depth), 0)


EXACT = [
    [2**53 - 1, 1 - 2**53, 2**31, -(2**31) - 1, 2**32, 0, -1, True, False, None],
    [1e17, 1e21, 1e308, 5e-324, 0.1, -1.5e-7, float(2**53)],
    ["\0", "a\0b", "\n\r\u2028\x7f\ufeff", "😀é", '"\\', "", "\\ud800", "\uffff"],
    {"__proto__": {"polluted": True}, "constructor": 1, "toJSON": "x", "": 0, "\0": 1},
    {"then": 1, "$regex": "(", "value": None, "isAbsent": True, "signal": 1},
    [[], {}, [[]], [{}], {"a": {}}],
    nested(90),
    nested(90, lambda inner: {"a": inner}),
]
# JavaScript cannot tell these from 1, 0 and sorted keys. They are equal as JSON.
SUBTLE = [1.0, -0.0, {"b": 1, "2": 2, "1": 3}]
REFUSED = [
    (2**53, "integer"),
    (-(2**64), "integer"),
    (10**400, "integer"),
    (math.nan, "nan"),
    (-math.inf, "inf"),
    ("\ud800", "lone surrogate"),
    ({"\udc00": 1}, "well-formed"),
    (nested(100), "message_depth"),
    (nested(5000), "message_depth"),
]


def text(value):
    return json.dumps(value)


async def give_back(e):
    return {"result": e["v"]}


@pytest.mark.parametrize("steps", ["tail", "next", ["next", "next"]])
async def test_a_hook_that_passes_a_value_on_alters_nothing(stage, runtime, steps):
    await stage.puppet(runtime, "a", On(), On(matcher={}))
    for value in [*EXACT, *SUBTLE, nested(99)]:
        answer = await stage.run(give_back, fields={"v": value}, a=steps, a_inner=steps)
        assert text(answer) == text({"result": value})


async def test_a_hook_that_handles_a_value_keeps_it(stage, runtime):
    await stage.puppet(runtime)

    async def mirror(e):
        return e["v"]

    stage.on_call = mirror
    for value in [*EXACT, *SUBTLE]:
        for steps, expected in [
            (("echo", "v"), value),
            (("tail", {"command": "x"}), value),
            (["next", "tag"], ["a", value]),
            (("call", {"v": value}), value),
        ]:
            answer = await stage.run(give_back, fields={"v": value}, a=steps)
            is_new = runtime == "javascript" and value in SUBTLE and steps[0] != "tail"
            same = (lambda x: x) if is_new else text
            assert same(answer) == same({"result": expected})


EDITOR = """
const copy = (value) => JSON.parse(JSON.stringify(value))
export function register(on) {
  on("tool.call", { tool: "Tail" }, ($, e, next) => next({ ...copy(e), added: 7 }))
  on("tool.call", { tool: "Both" }, async ($, e, next) => {
    const { result } = await next({ ...copy(e), added: 7 })
    return { result: { ...copy(result), rows: result.rows.slice(1).reverse(), count: 2 } }
  })
  on("turn.step", async function* ($, e, next) {
    for await (const chunk of next(e)) yield { ...chunk, stopReason: "seen" }
  })
}
"""


@pytest.mark.parametrize("count", [3, 5000])
async def test_a_javascript_edit_keeps_the_forms_of_all_that_it_leaves(session, write, count):
    await session.load(write("editor.js", EDITOR))
    rows = [{"id": at, "price": at / 2} for at in range(count)]
    kept = {"mixed": [1, 1.0, 1, -0.0, 0], "subtle": SUBTLE, "years": {"2027": 1.0, "1999": 1}}
    heard = []

    async def core(e):
        heard.append({key: e[key] for key in ("rows", *kept, "added")})
        return {"result": {"rows": rows, **kept, "count": 3.0}}

    for tool in "Tail", "Both":
        answer = await session.dispatch("tool.call", {"tool": tool, "rows": rows, **kept}, core)
    assert text(heard) == text([{"rows": rows, **kept, "added": 7}] * 2)
    assert text(answer) == text({"result": {"rows": rows[:0:-1], **kept, "count": 2}})

    async def ask(e, emit):
        await emit({"kind": "stop", "stopReason": "end_turn", "usage": {"cost": 1.0}})

    shown = []
    async with session.turn() as turn:
        await turn.step(ask, shown.append)
    assert text(shown) == text([{"kind": "stop", "stopReason": "seen", "usage": {"cost": 1.0}}])


async def test_the_embedder_is_told_what_cannot_cross(stage):
    await stage.puppet("python")
    for value, why in REFUSED:
        with pytest.raises(InvalidValue, match=why):
            await stage.run(fields={"v": value})


PYTHON_MISFITS = """
from functools import reduce

def deep(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)

def register(on):
    loop = []
    loop.append(loop)
    misfits = [2**53, -2**64, 10**400, 10**5000, float("nan"), float("inf"),
               {1: 2}, {None: 2}, b"x", {1}, len, loop, deep(100), deep(2000)]

    @on("tool.call")
    async def hook(api, e, next):
        if e["n"] == len(misfits):
            return {"result": "done"}
        value = {"v": misfits[e["n"]]}
        if e["way"] == "call":
            await api.test.call(value)
        return {"result": value} if e["way"] == "result" else await next({**e, **value})
"""
JAVASCRIPT_MISFITS = """
const deep = (depth) => Array.from({ length: depth }).reduce((inner) => [inner], 0);

export function register(on) {
  const loop = [];
  loop.push(loop);
  const misfits = [1n, NaN, -Infinity, Symbol(), deep, loop, deep(100), deep(2000)];
  on("tool.call", async ($, e, next) => {
    if (e.n === misfits.length) return { result: "done" };
    const value = { v: misfits[e.n] };
    if (e.way === "call") await $.test.call(value);
    return e.way === "result" ? { result: value } : next({ ...e, ...value });
  });
}
"""
C_MISFITS = r"""
#include "modhost.h"
MH_DECLARE({"calls": ["test.call"]});
#define RAW(text) (mh_value){(const uint8_t *)text, sizeof text - 1}
MH_THEN(called) { mh_pass(run); }
MH_HOOK(hook, "tool.call") {
    mh_value deep = mh_int(0);
    for (int i = 0; i < 100; i++) deep = MH_LIST(deep);
    mh_value misfits[] = {mh_int(1ll << 53), RAW("\xcf\xff\xff\xff\xff\xff\xff\xff\xff"),
        mh_float(__builtin_nan("")), mh_float(__builtin_inf()),
        RAW("\x81\x01\x02"), RAW("\x81\x80\x02"), RAW("\xc4\x01x"), RAW("\xd6\xff\0\0\0\0"), deep};
    size_t n = mh_as_int(mh_get(e, "n"));
    if (n == sizeof misfits / sizeof *misfits)
        return mh_answer(run, MH_MAP({"result", mh_str("done")}));
    mh_value value = MH_MAP({"v", misfits[n]}), way = mh_get(e, "way");
    if (mh_equals(way, "call")) mh_call(run, "test.call", MH_LIST(value), called);
    else if (mh_equals(way, "result")) mh_answer(run, MH_MAP({"result", value}));
    else mh_rewrite(run, mh_with(e, "v", misfits[n]));
}
"""


async def test_a_hook_that_sends_what_cannot_cross_fails_and_its_mod_stays(
    stage, runtime, tmp_path
):
    source = JAVASCRIPT_MISFITS if runtime == "javascript" else PYTHON_MISFITS
    if runtime == "c":
        source = compile_c(C_MISFITS, tmp_path / "misfits.wasm").read_bytes()
    mod = await stage.load(runtime, "a", source)
    for way in "result", "next", "call":
        for n in count():
            answer = await stage.run(fields={"n": n, "way": way})
            if answer == {"result": "done"}:
                break
            assert answer["failure"]["cause"] in ("throw", "misreturn"), (way, n)
        assert n >= 8
    assert (stage.core.seen, stage.calls, mod.status) == ([], [], "loaded")


CUTTERS = {
    "python": """
def register(on):
    @on("tool.call")
    async def hook(api, e, next):
        cut = e["pad"] + chr(0xD83D)
        print(cut[-1:])
        await api.test.call({cut[-1:]: cut})
        await next({**e, "v": cut})
        return {"result": cut, "context": [chr(0xD83D) + chr(0xDE00)]}
""",
    "javascript": """
export function register(on) {
  on("tool.call", async ($, e, next) => {
    const cut = (e.pad + "😀").slice(0, -1);
    console.log(cut.slice(-1));
    await $.test.call({ [cut.slice(-1)]: cut });
    await next({ ...e, v: cut });
    return { result: cut, context: ["😀"] };
  });
}
""",
    "c": r"""
#include "modhost.h"
MH_DECLARE({"calls": ["test.call"]});
static char text[1 << 20];
MH_THEN(ran) {
    mh_answer(run, MH_MAP({"result", mh_str(text)}, {"context", MH_LIST(mh_str("😀"))}));
}
MH_THEN(called) { mh_next(run, mh_with(run->saved, "v", mh_str(text)), ran); }
MH_HOOK(hook, "tool.call") {
    mh_text pad = mh_as_text(mh_get(e, "pad"));
    __builtin_memcpy(text, pad.chars, pad.size);
    __builtin_memcpy(text + pad.size, "😀", 2);
    run->saved = e;
    mh_log("info", text + pad.size);
    mh_call(run, "test.call", MH_LIST(MH_MAP({text + pad.size, mh_str(text)})), called);
}
""",
}


@pytest.mark.parametrize("pad", ["a", "é" * 300_000], ids=len)
async def test_half_an_emoji_is_mended_wherever_it_leaves(stage, runtime, tmp_path, pad):
    source, cut, called = CUTTERS.get(runtime, CUTTERS["python"]), pad + "\ufffd", []
    if runtime == "c":
        source = compile_c(source, tmp_path / "cutter.wasm").read_bytes()
    await stage.load(runtime, "a", source)

    async def note(e):
        called.append(e)

    stage.on_call = note
    assert await stage.run(fields={"pad": pad}) == {"result": cut, "context": ["😀"]}
    assert (called, stage.core.seen[0]["v"]) == ([{"\ufffd": cut}], cut)
