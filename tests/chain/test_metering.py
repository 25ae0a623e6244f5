"""Budgets and accounts. The bounds are wide: a busy machine only makes waits longer."""

import time

import anyio
import msgspec
import psutil
import pytest

from chain.stage import SANDBOXED, On, do
from modhost import Limits, Trace
from modhost_abi.events.catalogue import EVENTS

pytestmark = pytest.mark.anyio

BUDGET_MS = 250
LONGER = BUDGET_MS * 1.2 / 1000


@pytest.fixture(scope="module")
def limits():
    return Limits(hook_ms=BUDGET_MS, handler_ms=BUDGET_MS)


@pytest.fixture(params=SANDBOXED)
def runtime(request):
    return request.param


async def slow(e):
    await anyio.sleep(LONGER)
    return {"result": "slow"}


async def test_awaiting_is_not_charged_to_the_budget(stage, runtime):
    mod = await stage.puppet(runtime)
    stage.on_call, trace = slow, Trace()
    began = time.monotonic()
    assert await stage.run(slow, trace, a=[("call", {}), "next"]) == {"result": "slow"}
    elapsed_ms = (time.monotonic() - began) * 1000
    for account in mod.usage, trace.links[0]:
        assert 2 * BUDGET_MS < account.await_ms < elapsed_ms
        assert account.cpu_ms > 0
        assert account.cpu_ms + account.idle_ms < BUDGET_MS / 2


async def test_a_hook_that_spins_is_stopped_and_its_handler_runs_in_a_fresh_copy(stage, runtime):
    mod = await stage.puppet(runtime, "a", On(catches=True))
    first, trace = mod.environment, Trace()
    answer = await stage.run(trace=trace, a=[("spin", 60_000), "next"], a_catch="context")
    assert answer["result"]["error"]["kind"] == "timeout"
    assert (stage.core.seen, mod.status, mod.environment != first) == ([], "loaded", True)
    for account in mod.usage, trace.links[0]:
        assert BUDGET_MS * 0.99 < account.cpu_ms < 3 * BUDGET_MS
        assert account.await_ms + account.idle_ms < BUDGET_MS / 2


async def test_a_guard_that_spins_refuses(stage):
    await stage.puppet("c")
    answer = await stage.run(a=[("spin", 60_000), "next"])
    assert (answer["failure"]["cause"], stage.core.seen) == ("cpu", [])


async def test_a_hook_that_idles_is_stopped_and_its_mod_stays(stage, runtime):
    mod = await stage.puppet(runtime)
    first, trace = mod.environment, Trace()
    answer = await stage.run(trace=trace, a=[("sleep", 60_000), "next"])
    assert (answer["failure"]["cause"], stage.core.seen, mod.environment) == ("timeout", [], first)
    for account in mod.usage, trace.links[0]:
        assert account.idle_ms > BUDGET_MS / 2 > account.cpu_ms + account.await_ms
    assert await stage.run(a=[("sleep", 1), "next"]) == {"result": "ls"}


async def test_each_link_is_charged_for_its_own_time(stage):
    await stage.puppet("python", "a")
    await stage.puppet("javascript", "b", On(), On(matcher={}))
    await stage.puppet("c", "c")
    roles = {"a": "next", "b_inner": [("sleep", 100), "next"], "c": [("spin", 50), "next"]}
    await stage.run(trace=(trace := Trace()), **roles)
    a, b, c = trace.links
    assert a.await_ms >= b.idle_ms + c.cpu_ms
    assert b.idle_ms > 90 > a.idle_ms + c.idle_ms
    assert a.await_ms - 90 > b.await_ms >= c.cpu_ms > a.cpu_ms


@pytest.mark.parametrize("below", [None, "next"])
async def test_a_tail_call_awaits_too(stage, below):
    runtimes = ("native", *SANDBOXED)
    mods = [await stage.puppet(runtime, runtime) for runtime in runtimes]
    await stage.puppet("c", "last")
    began = time.monotonic()
    await stage.run(slow, **({"last": below} if below else {}))
    elapsed_ms = (time.monotonic() - began) * 1000
    for mod in mods:
        assert BUDGET_MS < mod.usage.await_ms < elapsed_ms, mod.name


async def test_waiting_on_calls_has_a_cap_and_waiting_on_next_has_none(stage, runtime, monkeypatch):
    capped = msgspec.structs.replace(EVENTS["tool.call"], await_ms=100)
    monkeypatch.setitem(EVENTS, "tool.call", capped)  # It is twenty minutes.
    await stage.puppet(runtime)
    stage.on_call = lambda e: anyio.sleep(0.04)
    failure = (await stage.run(a=[("call", {})] * 4 + ["next"]))["failure"]
    assert (failure["cause"], failure["message"]) == ("timeout", "waited on $ for over 0.1s")
    assert await stage.run(slow, a="next") == {"result": "slow"}


async def test_a_thousand_waiting_hooks_cost_little_memory(stage, host):
    await stage.puppet("python")
    worker, answers = psutil.Process(host.worker_pids[0]), []
    await stage.run(a=[("call", {}), "next"])
    before, full, go = worker.memory_full_info().uss, anyio.Event(), anyio.Event()

    async def hold(e):
        if len(stage.calls) == 1001:
            full.set()
        await go.wait()

    async def one(n):
        e = {"tool": "Bash", "command": n, **do(a=[("call", {}), "next"])}
        answers.append((await stage.session.dispatch("tool.call", e, stage.core))["result"] == n)

    stage.on_call = hold
    async with anyio.create_task_group() as group:
        for n in range(1000):
            group.start_soon(one, n)
        await full.wait()
        grown = worker.memory_full_info().uss - before
        go.set()
    assert answers == [True] * 1000
    assert grown <= 15_000_000
