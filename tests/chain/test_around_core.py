"""Where the chain meets the embedder's own code: its checks, its core and its providers."""

import os
import signal
import threading

import anyio
import pytest

from modhost import Grants, Host, Limits, ModhostError

pytestmark = pytest.mark.anyio

CALL = {"tool": "Bash", "command": "ls"}


@pytest.fixture
async def host():
    """Its own, since some of these tests kill the worker."""
    async with Host() as host:
        yield host


def hook(body, event="tool.call"):
    lines = "".join(f"        {line}\n" for line in body.splitlines())
    head = (
        f'import asyncio\ndef register(on):\n    @on("{event}")\n    async def h(api, e, next):\n'
    )
    return head + lines


GUARD = hook('return {"deny": "no"} if e["command"] == "rm" else await next(e)')
IMPATIENT = hook(
    "try:\n    return await asyncio.wait_for(next(e), 0.05)\n"
    'except TimeoutError:\n    return {"deny": "too slow"}'
)


class Tool:
    def __init__(self):
        self.runs = 0

    async def __call__(self, e):
        self.runs += 1
        return {"result": "ok"}


async def needs_approval(e):
    return {"decision": "ask"}


async def never_answers(question):
    await anyio.sleep_forever()


@pytest.mark.parametrize("waiter", ["embedder", "tool.check", "tool.run"])
async def test_a_hook_that_gives_up_ends_the_wait_for_approval(host, write, waiter):
    cores = {"tool.check": needs_approval} if waiter == "embedder" else {}
    async with host.session("acme", cores=cores, ask=never_answers) as session:
        await session.load(write("impatient.py", IMPATIENT))
        if waiter != "embedder":
            asking = hook('await api.ui.ask("Sure?")\nreturn await next(e)', waiter)
            await session.load(write("asking.py", asking))
        tool = Tool()
        assert await session.dispatch("tool.call", CALL, tool) == {"deny": "too slow"}
        assert tool.runs == 0


async def test_a_hook_that_gives_up_cannot_cancel_a_tool_that_passed_its_check(host, write):
    ended = []

    async def allow(e):
        return {"decision": "allow"}

    async def slow(e):
        await anyio.sleep(0.3)
        ended.append(e["command"])
        return {"result": "ok"}

    async with host.session("acme", cores={"tool.check": allow}) as session:
        await session.load(write("impatient.py", IMPATIENT))
        assert await session.dispatch("tool.call", CALL, slow) == {"deny": "too slow"}
    assert ended == ["ls"]


async def test_a_worker_that_dies_during_a_question_leaves_the_tool_unrun(host, write):
    async def ask(question):
        os.kill(host.worker_pids[0], signal.SIGKILL)
        await anyio.sleep_forever()

    async with host.session("acme", cores={"tool.check": needs_approval}, ask=ask) as session:
        await session.load(write("guard.py", GUARD))
        tool = Tool()
        result = await session.dispatch("tool.call", CALL, tool)
    assert (result["failure"]["coreRan"], tool.runs) == (False, 0)


async def test_a_dispatch_after_a_death_that_the_loop_has_not_seen_waits(host, session, write):
    await session.load(write("guard.py", GUARD))
    [pid] = host.worker_pids
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert await session.dispatch("tool.call", CALL, Tool()) == {"result": "ok"}


async def test_editing_a_result_changes_no_later_one(session):
    check = {"tool": "Bash", "input": {}}
    (await session.dispatch("tool.check", check))["decision"] = "deny"
    assert await session.dispatch("tool.check", check) == {"decision": "allow"}


async def test_a_core_that_edits_a_filled_in_field_changes_no_later_event(session):
    seen = []

    async def core(e):
        seen.append(e["origin"].pop("kind"))
        return {"text": e["text"]}

    for _ in range(3):
        await session.dispatch("prompt.submit", {"text": "hi"}, core)
    assert seen == ["sdk"] * 3


async def test_core_cannot_change_the_callers_event(session):
    async def core(e):
        e["paths"].append("b")
        return {"result": (1, 2)}

    call = {**CALL, "paths": ["a"]}
    for _ in range(2):
        assert await session.dispatch("tool.call", call, core) == {"result": [1, 2]}
    assert call["paths"] == ["a"]


async def test_a_host_can_be_left_from_another_task(write):
    host = Host()
    async with anyio.create_task_group() as group:
        group.start_soon(host.__aenter__)
    [pid] = host.worker_pids
    async with host.session("acme") as session:
        await session.load(write("guard.py", GUARD))
    await host.__aexit__(None, None, None)
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_cancelled_scope_still_lets_mods_clean_up(write):
    saving = hook('await api.store.set("saved", True)\nreturn await next(e)', "session.end")
    with anyio.CancelScope() as scope:
        async with Host() as host:
            try:
                async with host.session("acme") as session:
                    await session.load(write("saver.py", saving))
                    scope.cancel()
                    await anyio.sleep_forever()
            finally:
                with anyio.CancelScope(shield=True):
                    stored = await host.export_store("acme")
    assert stored == {"saver": {"saved": True}}


async def test_depth_is_counted_through_a_provider_that_dispatches(host, session, write):
    depths = []

    async def again(caller, e):
        depths.append(len(depths) + 1)
        return await session.dispatch("tool.call", CALL, Tool())

    host.provide("shop.order", again)
    mod = write("loop.py", hook("await api.shop.order()\nreturn await next(e)"))
    await session.load(mod, grants=Grants(calls=["shop.order"]))
    await session.dispatch("tool.call", CALL, Tool())
    assert depths[-1] == host.limits.dispatch_depth


async def test_a_mod_that_overran_has_its_new_number_when_the_dispatch_returns(write):
    async with Host(limits=Limits(hook_ms=200)) as host, host.session("acme") as session:
        spin = hook('while e["command"] == "spin":\n    pass\nreturn {"result": "up"}')
        mod = await session.load(write("spin.py", spin))
        first = mod.environment
        await session.dispatch("tool.call", {**CALL, "command": "spin"}, Tool())
        second = mod.environment
        assert await session.dispatch("tool.call", CALL, Tool()) == {"result": "up"}
        assert first != second == mod.environment


async def test_the_deadline_of_session_end_binds_hooks_and_not_core(session, write):
    await session.load(write("late.py", hook("await api.clock.sleep(9000)", "session.end")))

    async def core(e):
        await anyio.sleep(0.01)
        return {"sessionId": "saved"}

    assert await session.dispatch("session.end", {}, core) == {"sessionId": "saved"}


async def test_another_threads_loop_is_refused_at_once(session):
    errors = []

    def dispatch():
        with pytest.raises(ModhostError, match=r"modhost\.blocking") as raised:
            anyio.run(session.dispatch, "tool.call", CALL, Tool())
        errors.append(raised.value)

    thread = threading.Thread(target=dispatch)
    thread.start()
    thread.join()
    assert errors


@pytest.mark.parametrize("value", [float("nan"), 2**60, b"x", {1: 2}, {"a"}])
async def test_an_event_that_no_hook_hears_is_checked_like_any_other(session, value):
    async def odd(e):
        return {"result": value}

    for _ in range(2):  # The first dispatch of an event plans the way for the later ones.
        with pytest.raises(ValueError, match="event cannot be sent"):
            await session.dispatch("tool.call", {**CALL, "odd": value}, Tool())
        with pytest.raises(ValueError, match="result cannot be sent"):
            await session.dispatch("tool.call", CALL, odd)


async def test_a_guard_loaded_after_unheard_events_hears_the_next(session, write):
    for _ in range(2):
        await session.dispatch("tool.call", CALL, Tool())
    await session.load(write("guard.py", GUARD))
    assert await session.dispatch("tool.call", {**CALL, "command": "rm"}, Tool()) == {"deny": "no"}


def test_a_scoped_call_in_calls_names_the_field_to_use():
    with pytest.raises(ValueError, match=r"Grants\(tools="):
        Grants(calls=["tool.call"])
