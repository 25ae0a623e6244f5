"""Who is blamed when a worker dies or hangs, and what comes back."""

import contextlib
import os
import signal
import subprocess
import sys

import anyio
import psutil
import pytest

from modhost import Grants, Host, Limits, LoadError, ModhostError, StartError
from modhost.chaos import fault_worker_inside, kill_worker, stop_worker
from support.faults import PASSED, Core, Person, call, failure_of, hook, strikes, tamper, until

pytestmark = pytest.mark.anyio

NO_PREEMPTION = "from modhost_worker.loop.ticker import Ticker; Ticker._run = lambda self: None"
FAILING_SELF_TEST = """
    import modhost_worker.wasm.bindings
    modhost_worker.wasm.bindings.self_test = lambda engine: 1 / 0
"""


def starting(body):
    """A guard whose `session.start` has this one line."""
    return f"""
        def register(on):
            @on("session.start")
            async def start(api, e, next):
                {body}
                return await next(e)

            @on("tool.call")
            async def guard(api, e, next):
                return {{**await next(e)}}
    """


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_respawn_brings_fresh_copies_with_state_and_store_kept(probe, anyio_backend):
    async with Host() as host, host.session("acme") as session:
        mod = await session.load(probe)
        await call(session, "count")
        pids, number = host.worker_pids, mod.environment
        await kill_worker(host)
        assert await call(session, "count") == {"result": {"global": 1, "state": 2, "store": 2}}
        assert (mod.status, strikes(host)) == ("loaded", [1])
        assert mod.environment > number
        assert not psutil.pid_exists(pids[0])


async def test_session_start_runs_again_without_repeating_its_prompts_and_commands(host, write):
    heard = []
    cores = {
        "prompt.submit": lambda e: heard.append(e["text"]) or {"text": e["text"]},
        "command.run": lambda e: heard.append(e["command"]) or {"text": "ran"},
    }
    body = (
        'await api.test.note({}); await api.prompt.submit({"text": "hi"}); '
        'await api.command.run({"command": "init"})'
    )
    provide = {"test.note": lambda caller, e: heard.append("start")}
    session = host.session("acme", cores=cores, provide=provide)
    grants = Grants(calls=["test", "prompt.submit", "command.run"])
    await session.load(write("starter.py", starting(body)), grants=grants)
    await kill_worker(host)
    assert await call(session) == PASSED
    assert heard == ["start", "hi", "init", "start"]


async def test_dispatches_in_flight_settle_by_the_rule_and_core_never_runs_twice(
    host, probe, observer
):
    person, results, slow_runs = Person(), {"guard": [], "observer": [], "late": []}, []
    guarded, watched = host.session("a", ask=person), host.session("b", ask=person)
    await guarded.load(probe)
    await watched.load(observer)

    async def slow_core(e):
        slow_runs.append(1)
        await person.answer.wait()
        return PASSED

    async def send(kind, session, tool, core):
        results[kind].append(await call(session, tool, core))

    refused, skipped = Core(), Core()
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(send, "guard", guarded, "ask", refused)
            group.start_soon(send, "observer", watched, "ask", skipped)
        group.start_soon(send, "late", guarded, "Bash", slow_core)
        await until(lambda: person.questions == 20 and slow_runs)
        await kill_worker(host)
        assert [len(each) for each in results.values()] == [10, 10, 0]
        person.answer.set()
    assert {result["failure"]["cause"] for result in results["guard"]} == {"lost"}
    assert (refused.runs, skipped.runs, slow_runs) == (0, 10, [1])
    assert results["observer"] == [PASSED] * 10
    assert "result" not in results["late"][0]
    assert results["late"][0]["failure"]["coreRan"] is True


async def test_a_dispatch_during_the_respawn_waits_for_it(host, session, probe):
    await session.load(probe)
    os.kill(host.worker_pids[0], signal.SIGKILL)
    await until(lambda: not host.worker_pids)
    assert await call(session, command="forbidden") == {"deny": "Forbidden."}


async def test_three_strikes_shut_off_user_mods_and_six_the_managed_ones(probe, observer, write):
    def native(on):
        @on("tool.call", {"tool": "native"})
        async def answer(api, e, next):
            return {"result": "native"}

    changes = []
    async with Host(on_status=changes.append) as host:
        session, other = host.session("acme"), host.session("globex")
        mods = [await session.load(probe), await other.load(observer)]
        policy = write("policy.py", hook("return await next(e)"))
        mods += [await other.load(policy, tier="prepend"), await session.load(native)]
        changes.clear()

        async def statuses_after(kills):
            for _ in range(kills):
                await kill_worker(host)
            return [mod.status for mod in mods]

        assert await statuses_after(2) == ["loaded"] * 4
        assert await statuses_after(1) == ["suspended", "suspended", "loaded", "loaded"]
        assert [mod.refusing for mod in mods] == [True, False, False, False]
        assert (await failure_of(session))["mod"] == "probe"
        assert await call(other) == PASSED
        with pytest.raises(LoadError, match="recover"):
            await other.load(probe)
        assert await statuses_after(2) == ["suspended", "suspended", "loaded", "loaded"]
        assert await statuses_after(1) == ["suspended", "suspended", "suspended", "loaded"]
        assert (await failure_of(other))["mod"] == "policy"
        assert await call(session, "native") == {"result": "native"}

        await host.recover()
        assert (await statuses_after(0), strikes(host)) == (["loaded"] * 4, [0])
        assert await call(session) == await call(other) == PASSED
        for mod in mods[:3]:
            assert [each.status for each in changes if each.mod is mod] == ["suspended", "loaded"]


async def test_a_fault_inside_a_guest_blames_it_and_the_third_suspends_its_tenant(
    host, session, rogues, probe
):
    await (other := host.session("globex")).load(probe)
    mod = await session.load(rogues["wasm"])
    for attempt in range(3):
        if attempt:
            await mod.reload()
        async with anyio.create_task_group() as group:
            group.start_soon(failure_of, session, "loop")
            await fault_worker_inside(mod)
        assert (mod.status, mod.refusing, strikes(host)) == ("crashed", True, [0])
        assert await call(other) == PASSED
    for attempt in (mod.reload(), host.session("acme").load(probe)):
        with pytest.raises(LoadError, match="three times"):
            await attempt
    await host.session("globex").load(probe)
    await host.recover()
    await mod.reload()
    assert mod.status == "loaded"


async def test_a_kill_from_outside_blames_nobody_even_while_a_guest_runs(host, session, rogues):
    mod = await session.load(rogues["wasm"])
    async with anyio.create_task_group() as group:
        group.start_soon(failure_of, session, "loop")
        await until(lambda: mod.usage.cpu_ms > 20)
        await kill_worker(host)
    assert (mod.status, strikes(host)) == ("loaded", [1])


async def test_a_fault_signal_outside_any_guest_is_a_strike(host, session, probe):
    mod = await session.load(probe)
    await until(lambda: psutil.Process(host.worker_pids[0]).status() == psutil.STATUS_SLEEPING)
    os.kill(host.worker_pids[0], signal.SIGSEGV)
    await until(lambda: strikes(host) == [1])
    assert (await call(session), mod.status) == (PASSED, "loaded")


async def test_a_hang_inside_a_guest_blames_it(monkeypatch, rogues, probe):
    tamper(monkeypatch, NO_PREEMPTION)
    async with Host(limits=Limits(hang_ms=500)) as host, host.session("acme") as session:
        mods = [await session.load(rogues["wasm"]), await session.load(probe)]
        await failure_of(session, "loop")
        assert await call(session) == PASSED
        assert ([mod.status for mod in mods], strikes(host)) == (["crashed", "loaded"], [0])


async def test_a_hang_is_no_strike_even_if_its_session_has_closed(monkeypatch, rogues, probe):
    tamper(monkeypatch, NO_PREEMPTION)
    async with Host(limits=Limits(hang_ms=500)) as host:
        await (other := host.session("globex")).load(probe)
        async with host.session("acme") as session:
            await session.load(rogues["wasm"])
            with anyio.move_on_after(0.1):
                await call(session, "loop")
        await failure_of(other)
        assert (await call(other), strikes(host)) == (PASSED, [0])


async def test_a_stopped_worker_is_a_strike_even_inside_a_guest(rogues):
    async with Host(limits=Limits(hang_ms=500)) as host, host.session("acme") as session:
        mod = await session.load(rogues["wasm"])
        async with anyio.create_task_group() as group:
            group.start_soon(failure_of, session, "loop")
            await until(lambda: mod.usage.cpu_ms > 20)
            await stop_worker(host)
        assert (mod.status, strikes(host)) == ("loaded", [1])


async def test_an_error_in_the_workers_loop_is_put_down_to_the_mod_it_served(
    monkeypatch, write, probe
):
    tamper(
        monkeypatch,
        "from modhost_worker.loop.sandboxed import Sandboxed\n"
        "Sandboxed.set_timer = lambda *_: 1 / 0",
    )
    async with Host() as host:
        session, other = host.session("acme"), host.session("globex")
        mods = [await session.load(probe), await other.load(probe)]
        await failure_of(session, "sleep")
        assert await call(other) == PASSED
        assert ([mod.status for mod in mods], strikes(host)) == (["crashed", "loaded"], [0])


async def test_a_worker_that_cannot_start_raises_and_is_no_strike(
    host, session, monkeypatch, probe
):
    mod = await session.load(probe)
    with monkeypatch.context() as patch:
        tamper(patch, FAILING_SELF_TEST)
        with pytest.raises(StartError, match="division"):
            await Host().__aenter__()
        await kill_worker(host)
        assert (await failure_of(session))["mod"] == "probe"
        assert (mod.status, strikes(host), host.worker_pids) == ("suspended", [1], [])
        with pytest.raises(StartError, match="division"):
            await host.recover()
        await failure_of(session)
    await host.recover()
    assert (await call(session), strikes(host)) == (PASSED, [0])


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
async def test_a_worker_lost_as_it_respawns_is_started_again(monkeypatch, tmp_path, probe, name):
    async with Host(limits=Limits(hang_ms=500)) as host, host.session("acme") as session:
        await session.load(probe)
        once = f"""
            import signal
            if not os.path.exists({str(tmp_path / "once")!r}):
                os.mkdir({str(tmp_path / "once")!r})
                signal.raise_signal(signal.{name})
        """
        tamper(monkeypatch, once)
        await kill_worker(host)
        assert (await call(session), strikes(host)) == (PASSED, [1])
        assert (tmp_path / "once").exists()


async def test_a_worker_that_dies_while_mods_revive_blames_none_of_them(host, write, probe):
    starts = []

    def start(caller, e):
        starts.append(1)
        if len(starts) == 2:
            os.kill(host.worker_pids[0], signal.SIGKILL)

    session = host.session("acme", provide={"test.start": start})
    source = write("starter.py", starting("await api.test.start({})"))
    await session.load(source, grants=Grants(calls=["test"]))
    await session.load(probe)
    await kill_worker(host)
    assert await call(session) == PASSED
    assert (len(starts), strikes(host)) == (3, [2])
    assert [mod.status for mod in session.mods] == ["loaded", "loaded"]


async def test_a_fresh_copy_that_waits_for_a_person_does_not_hold_dispatches_for_ever(write):
    person = Person()
    person.answer.set()
    async with Host(limits=Limits(hook_ms=200, hang_ms=500)) as host:
        session = host.session("acme", ask=person)
        source = starting('await api.ui.ask("Start?", ["yes", "no"])')
        mod = await session.load(write("asker.py", source))
        number, person.answer = mod.environment, anyio.Event()
        await kill_worker(host)
        assert (await failure_of(session))["cause"] == "lost"
        person.answer.set()
        await until(lambda: mod.environment > number)
        assert await call(session) == PASSED


async def test_a_guard_whose_fresh_copy_fails_to_start_refuses(host, session, write):
    body = 'assert not await api.store.get("started"); await api.store.set("started", True)'
    mod = await session.load(write("once.py", starting(body)))
    assert await call(session) == PASSED
    await kill_worker(host)
    assert ((await failure_of(session))["cause"], mod.refusing) == ("start", True)


async def test_a_death_touches_only_the_tenants_of_that_worker(probe):
    async with Host(workers=2) as host:
        first, second = host.session("acme", worker=0), host.session("globex", worker=1)
        mods = [await first.load(probe), await second.load(probe)]
        pid = host.worker_pids[1]
        await call(second, "count")
        for _ in range(3):
            await kill_worker(host, 0)
        assert ([mod.status for mod in mods], strikes(host)) == (["suspended", "loaded"], [3, 0])
        assert (await call(second, "count"))["result"]["global"] == 2
        assert host.worker_pids[1] == pid


async def test_loads_reloads_and_closes_that_race_a_death_all_end_cleanly(host, probe, rogues):
    async def churn(tenant, source):
        while not done:
            async with host.session(tenant) as session, anyio.create_task_group() as group:
                try:
                    mod = await session.load(source)
                except LoadError:
                    continue
                group.start_soon(quietly, mod.reload)
                assert "deny" in await call(session, *forbidden[source], command="forbidden")
                group.start_soon(quietly, mod.reload)
                await anyio.sleep(0.002)
                await (mod.unload() if mod.environment % 2 else session.aclose())

    async def quietly(action):
        with contextlib.suppress(ModhostError):
            await action()

    done, forbidden = False, {probe: ["Bash"], rogues["wasm"]: ["trap"]}
    async with anyio.create_task_group() as group:
        for index, source in enumerate([*forbidden] * 2):
            group.start_soon(churn, f"tenant{index}", source)
        for kill in range(8):
            await anyio.sleep(0.03 + 0.007 * kill)
            await kill_worker(host)
            if kill % 4 == 3:
                await host.recover()
        done = True
    await until(lambda: host.status()["workers"][0]["environments"] == 0)
    assert strikes(host) == [0]


async def test_leaving_the_host_during_a_respawn_leaves_no_process(probe):
    before = psutil.Process().children()
    async with Host() as host:
        await host.session("acme").load(probe)
        os.kill(host.worker_pids[0], signal.SIGKILL)
        await until(lambda: not host.worker_pids)
        await anyio.sleep(0.02)
    assert psutil.Process().children() == before


@pytest.mark.linux
async def test_even_a_stopped_worker_dies_with_its_supervisor():
    script = """
import anyio, modhost
async def main():
    async with modhost.Host() as host:
        print(host.worker_pids[0], flush=True)
        await anyio.sleep(60)
anyio.run(main)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as supervisor:
        worker = psutil.Process(int(supervisor.stdout.readline()))
        worker.suspend()
        supervisor.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        await until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
