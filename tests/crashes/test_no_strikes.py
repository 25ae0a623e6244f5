"""Nothing that a mod says can end the worker, which would harm every tenant."""

import contextlib
import random
from functools import partial

import anyio
import pytest

from modhost import Host, Limits, ModhostError, Trace
from support.faults import Core, call, hook, strikes, tamper

pytestmark = pytest.mark.anyio

STEP = {"turnId": "t", "index": 0, "model": "m", "messageCount": 1}
# Only its table of hooks and its list of calls matter: the babbler answers in its place.
DECLARED = """
def register(on):
    @on("tool.call")
    async def outer(api, e, next):
        return api.clock.sleep(1), api.store.get("k"), api.session.id(), next.trace

    @on("tool.call", {"tool": "Bash"})
    async def inner(api, e, next):
        pass

    @on("turn.step")
    async def stream(api, e, next):
        yield

    @on("turn.step", {"model": "m"})
    async def inner_stream(api, e, next):
        yield

    @outer.catch
    async def failed(api, e, next):
        pass

    @stream.catch
    async def stream_failed(api, e, next):
        yield
"""


async def model(e, emit):
    for _ in range(3):
        await emit({"kind": "text", "index": 0, "text": "x"})
    return {"answer": "xxx"}


async def drop(chunk):
    pass


async def settle(dispatch):
    with anyio.fail_after(30), contextlib.suppress(ModhostError):
        await dispatch()


async def test_any_well_formed_babble_settles_and_leaves_the_worker_alive(monkeypatch, write):
    tamper(monkeypatch, "from support import babbler; babbler.install()")
    sources = [
        write("outer.py", DECLARED),
        write("inner.py", DECLARED.replace(", next.trace", "")),
        write("third.py", DECLARED.replace(", next.trace", "")),
    ]
    dice = random.Random(0)
    async with Host(limits=Limits(hook_ms=150, handler_ms=20), store="sqlite://") as host:
        pids = host.worker_pids

        async def converse(tenant):
            async with host.session(tenant, on_notice=lambda _: None) as session:
                for source in dice.sample(sources, dice.randint(1, 3)):
                    await session.load(source, on_failure=dice.choice(["refuse", "skip"]))
                async with anyio.create_task_group() as group:
                    for trace in (None, None, Trace()):
                        tool = partial(session.dispatch, "tool.call", {"tool": "Bash"}, Core())
                        step = partial(session.stream, "turn.step", STEP, model, into=drop)
                        group.start_soon(settle, partial(tool, trace=trace))
                        group.start_soon(settle, partial(step, trace=trace))

        for _ in range(3):
            async with anyio.create_task_group() as group:
                for _ in range(30):
                    group.start_soon(converse, "acme")
            assert (host.worker_pids, strikes(host)) == (pids, [0])


async def test_a_huge_trace_is_no_strike(host, session, write):
    caller = hook("""
        for _ in range(400):
            await next(e)
        return {"result": len(next.trace)}
    """)
    await session.load(write("caller.py", caller))
    await session.load(write("answerer.py", hook('return {"result": "x" * 250_000}')))
    assert (await call(session), strikes(host)) == ({"result": 1}, [0])
