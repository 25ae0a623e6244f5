"""Streaming hooks, through `Session.stream`."""

import anyio
import pytest

from chain.stage import RUNTIMES, On, Stage, do
from modhost import HookFailed, Host, InvalidValue
from modhost.chaos import kill_worker

pytestmark = pytest.mark.anyio

PYTHON = """
def register(on):
    @on("turn.step")
    async def step(api, e, next):
        mode = e.get("mode")
        if mode == "two":
            left, right = next({**e, "model": "l"}), next({**e, "model": "r"})
            async for chunk in left:
                yield chunk
                yield await anext(right)
            next.finish(await left.result)
            return
        if mode == "alone":
            yield {"text": "own"}
            next.finish({"answer": "own"})
            return
        if mode == "early":
            yield {"text": "own"}
            raise RuntimeError("boom")
        async for chunk in next(e):
            yield {"text": chunk["text"].upper()}
            if mode == "close":
                next.finish({"answer": "closed"})
                return
            if mode == "fail":
                raise RuntimeError("boom")

    @step.catch
    async def failed(api, e, next):
        if not e.get("rescue"):
            raise RuntimeError("no rescue")
        async for chunk in next(e):
            yield {"text": chunk["text"] + "!"}
"""
JAVASCRIPT = """
export function register(on) {
  on("turn.step", async function* ($, e, next) {
    if (e.mode === "two") {
      const left = next({ ...e, model: "l" }), right = next({ ...e, model: "r" });
      for await (const chunk of left) {
        yield chunk;
        yield (await right.next()).value;
      }
      return left.result;
    }
    if (e.mode === "alone" || e.mode === "early") {
      yield { text: "own" };
      if (e.mode === "early") throw new Error("boom");
      return { answer: "own" };
    }
    for await (const chunk of next(e)) {
      yield { text: chunk.text.toUpperCase() };
      if (e.mode === "close") return { answer: "closed" };
      if (e.mode === "fail") throw new Error("boom");
    }
  }).catch(async function* ($, e, next) {
    if (!e.rescue) throw new Error("no rescue");
    for await (const chunk of next(e)) yield { text: chunk.text + "!" };
  });
}
"""


@pytest.fixture(scope="module", params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


class Model:
    """Emits the model's name followed by 1, 2 and 3."""

    def __init__(self, stage):
        self.session = stage.session
        self.emitted, self.shown = [], []
        self.started = self.ended = 0

    async def core(self, e, emit):
        self.started += 1
        try:
            for n in "123":
                self.emitted.append(e["model"] + n)
                await emit({"text": e["model"] + n})
            return {"answer": e["model"]}
        finally:
            self.ended += 1

    async def into(self, chunk):
        self.shown.append(chunk["text"])

    async def stream(self, core=None, into=None, **fields):
        e = {"model": "m", **fields}
        return await self.session.stream("turn.step", e, core or self.core, into=into or self.into)


@pytest.fixture(params=["native", "python", "javascript"])
def load(stage, request):
    source = JAVASCRIPT if request.param == "javascript" else PYTHON
    return lambda name="a", **options: stage.load(request.param, name, source, **options)


@pytest.fixture
def model(stage):
    return Model(stage)


async def test_a_hook_rewrites_chunks(load, model):
    await load()
    assert (await model.stream(), model.shown) == ({"answer": "m"}, ["M1", "M2", "M3"])


async def test_a_hook_answers_alone(load, model):
    await load()
    assert (await model.stream(mode="alone"), model.shown) == ({"answer": "own"}, ["own"])
    assert model.started == 0


@pytest.mark.parametrize("steps", ["tail", "next"])
async def test_plain_hooks_pass_a_stream_through(stage, load, model, steps):
    await load("z")
    for name, runtime in zip("abcd", RUNTIMES, strict=True):
        await stage.puppet(runtime, name, On("turn.*"))
    answer = await model.stream(**do(**dict.fromkeys("abcd", steps)))
    assert (answer, model.shown) == ({"answer": "m"}, ["M1", "M2", "M3"])


async def test_a_plain_hook_with_two_streams_passes_on_the_later(stage, runtime, model):
    await stage.puppet(runtime, "a", On("turn.*"))
    steps = [("both", {"model": "r"}), ("return", {"answer": "both"})]
    assert await model.stream(**do(a=steps)) == {"answer": "both"}
    assert (model.shown, len(model.emitted)) == (["r1", "r2", "r3"], 6)


async def test_a_slow_reader_holds_back_the_hooks_and_core(load, model):
    await load("a")
    await load("b")
    leads = []

    async def into(chunk):
        await anyio.sleep(0.01)
        await model.into(chunk)
        leads.append(len(model.emitted) - len(model.shown))

    await model.stream(into=into)
    assert leads == [0, 0, 0]


async def test_closing_a_stream_early_ends_core(load, model):
    await load()
    assert (await model.stream(mode="close"), model.shown) == ({"answer": "closed"}, ["M1"])
    assert (model.emitted, model.ended) == (["m1"], 1)


async def test_a_hook_reads_two_streams_at_once(load, model):
    await load()
    assert await model.stream(mode="two") == {"answer": "l"}
    assert (model.shown, model.ended) == (["l1", "r1", "l2", "r2", "l3", "r3"], 2)


async def test_a_guard_that_fails_mid_stream_lets_nothing_more_out(load, model):
    await load()
    with pytest.raises(HookFailed) as caught:
        await model.stream(mode="fail")
    assert (caught.value.mod, caught.value.core_ran) == ("a", True)
    assert (model.shown, model.ended) == (["M1"], 1)


@pytest.mark.parametrize(
    ("mode", "rescue", "shown"),
    [
        ("fail", False, ["M1", "m2", "m3"]),
        ("fail", True, ["M1", "m2!", "m3!"]),
        ("early", False, ["own", "m1", "m2", "m3"]),
        ("early", True, ["own", "m1!", "m2!", "m3!"]),
    ],
)
async def test_the_rest_flows_from_below_or_through_the_handler(load, model, mode, rescue, shown):
    await load(on_failure="skip")
    assert await model.stream(mode=mode, rescue=rescue) == {"answer": "m"}
    assert (model.shown, model.started) == (shown, 1)


async def test_errors_of_core_and_of_the_reader_reach_the_caller(stage, load, model):
    await load()
    error = LookupError()

    async def broken(e, emit):
        await emit({"text": "x"})
        raise error

    async def refuse(chunk):
        raise error

    for ends in {"core": broken}, {"into": refuse}:
        with pytest.raises(LookupError) as caught:
            await model.stream(**ends)
        assert caught.value is error
    with pytest.raises(InvalidValue):
        await model.stream(lambda e, emit: emit({"text": b"x"}))
    assert (stage.failures, model.ended) == ([], 1)


async def test_core_may_emit_from_several_tasks(load, model):
    await load()

    async def core(e, emit):
        async with anyio.create_task_group() as group:
            for text in "abcde":
                group.start_soon(emit, {"text": text})
        return {"answer": ""}

    await model.stream(core)
    assert sorted(model.shown) == list("ABCDE")


# Each goes from every `yield` straight to the next chunk, so the host pulls for it.
LOOPING_PYTHON = """
def register(on):
    @on("turn.step")
    async def step(api, e, next):
        async for chunk in next(e):
            if chunk["text"] == e.get("fail"):
                raise RuntimeError("boom")
            if chunk["text"] != e.get("drop"):
                yield {"text": chunk["text"] + "."}
        next.finish({"answer": "ended"})
"""
LOOPING_JAVASCRIPT = """
export function register(on) {
  on("turn.step", async function* ($, e, next) {
    for await (const chunk of next(e)) {
      if (chunk.text === e.fail) throw new Error("boom");
      if (chunk.text !== e.drop) yield { text: chunk.text + "." };
    }
    return { answer: "ended" };
  });
}
"""


@pytest.fixture(params=["python", "javascript"])
def load_looping(stage, request):
    source = LOOPING_JAVASCRIPT if request.param == "javascript" else LOOPING_PYTHON
    return lambda name, **options: stage.load(request.param, name, source, **options)


@pytest.mark.parametrize(("fields", "shown"), [({}, "123"), ({"drop": "m2."}, "13")])
async def test_a_slow_reader_holds_back_core_through_hooks_that_only_loop(
    stage, load_looping, model, fields, shown
):
    await load_looping("a")
    await stage.puppet("python", "b", On("turn.*"))
    await load_looping("c")
    emitted = []

    async def into(chunk):
        await anyio.sleep(0.01)
        await model.into(chunk)
        emitted.append(model.emitted[-1])

    assert await model.stream(into=into, **fields, **do(b="next")) == {"answer": "ended"}
    assert (emitted, model.shown) == ([f"m{n}" for n in shown], [f"m{n}.." for n in shown])


async def test_a_looping_guard_that_fails_lets_nothing_more_out(load_looping, model):
    await load_looping("a")
    with pytest.raises(HookFailed):
        await model.stream(fail="m2")
    assert (model.shown, model.ended) == (["m1."], 1)


async def test_the_rest_flows_past_a_looping_observer_that_fails(load_looping, model):
    await load_looping("a", on_failure="skip")
    await model.stream(fail="m2")
    assert (model.shown, model.started) == (["m1.", "m3"], 1)


@pytest.mark.parametrize("loss", ["unload", "kill"])
async def test_no_chunk_is_lost_with_a_looping_observer(tmp_path, wasm, loss):
    async with Host(store="sqlite://") as host, (stage := Stage(host, tmp_path, wasm)).session:
        mod, model = await stage.load("python", "a", LOOPING_PYTHON, observer=True), Model(stage)

        async def into(chunk):
            await model.into(chunk)
            if len(model.shown) == 1:
                await (mod.unload() if loss == "unload" else kill_worker(host))

        await model.stream(into=into)
    assert ([text[:2] for text in model.shown], model.started) == (["m1", "m2", "m3"], 1)


async def test_an_error_of_core_reaches_the_caller_through_a_looping_hook(load_looping, model):
    await load_looping("a")

    async def broken(e, emit):
        await emit({"text": "x"})
        raise LookupError

    with pytest.raises(LookupError):
        await model.stream(broken)
    assert model.shown == ["x."]


async def test_a_looping_guard_is_missed_at_once_while_core_is_quiet(stage, load_looping, model):
    mod = await load_looping("a")

    async def quiet(e, emit):
        await emit({"text": "x"})
        with anyio.CancelScope(shield=True):
            await mod.unload()
        await anyio.sleep_forever()

    with anyio.fail_after(30), pytest.raises(HookFailed):
        await model.stream(quiet)
    assert (model.shown, stage.failures) == (["x."], [("a", "lost")])


GIVING_UP = """
export function register(on) {
  on("turn.*", async ($, e, next) => {
    await Promise.race([next(e), $.test.call({})]);
    throw new Error("boom");
  }).catch(async function* ($, e, next) {
    yield { text: "own" };
    return yield* next(e);
  });
}
"""


async def test_a_handler_speaks_at_once_while_core_is_quiet(stage, model):
    await stage.load("javascript", "a", GIVING_UP)
    is_quiet, has_spoken, emitted = anyio.Event(), anyio.Event(), []
    stage.on_call = lambda e: is_quiet.wait()

    async def core(e, emit):
        for n in "1234":
            model.emitted.append(n)
            await emit({"text": n})
            is_quiet.set()
            await has_spoken.wait()
        return {"answer": ""}

    async def into(chunk):
        await model.into(chunk)
        if chunk["text"] == "own":
            has_spoken.set()
        await anyio.sleep(0.01)
        emitted.append(model.emitted[-1])

    with anyio.fail_after(30):
        await model.stream(core, into)
    assert (model.shown, emitted) == (["1", "own", "2", "3", "4"], list("12234"))


async def test_the_handler_of_a_looping_hook_need_not_loop(stage, model):
    handler = """}).catch(async function* ($, e, next) {
      for await (const chunk of next(e)) yield* [chunk, chunk, chunk];
    });
    }"""
    await stage.load("javascript", "a", LOOPING_JAVASCRIPT.replace("});\n}", handler))
    emitted = []

    async def into(chunk):
        await model.into(chunk)
        emitted.append(model.emitted[-1])

    await model.stream(into=into, fail="m1")
    assert model.shown == emitted == ["m2"] * 3 + ["m3"] * 3


SKIPPING = """
def register(on):
    @on("turn.step")
    async def step(api, e, next):
        async for chunk in next.to(e, "core"):
            yield chunk
        next.trace
"""


async def test_a_slow_reader_holds_back_core_through_bypassed_mods(stage, model):
    await stage.load("native", "skipping", SKIPPING, tier="prepend")
    await stage.load("python", "a", LOOPING_PYTHON)
    emitted = []

    async def into(chunk):
        await anyio.sleep(0.01)
        await model.into(chunk)
        emitted.append(model.emitted[-1])

    await model.stream(into=into)
    assert model.shown == emitted == ["m1", "m2", "m3"]
