"""A tenant has a share of the embedding process, and the supervisor survives its own trouble."""

import os
import signal
import socket
import sqlite3
import threading

import anyio
import anyio.abc
import pytest

from modhost import Grants, Host, Limits, LoadError
from modhost._lifecycle import tenants
from modhost._process import worker
from modhost.chaos import kill_worker
from support.faults import PASSED, Person, at_once, call, failure_of, hook, strikes, tamper, until

pytestmark = pytest.mark.anyio


async def test_pending_calls_are_capped_in_bytes_for_a_mod_and_for_its_tenant(write):
    held, go = [], anyio.Event()

    async def hold(caller, e):
        held.append(caller.tenant)
        await go.wait()

    # The last of each mod's calls shows that all the others have been made.
    source = at_once('api.test.hold({"text": "x" * 100_000}) if n < 8 else api.test.made({})')
    async with Host(store="sqlite://", limits=Limits(tenant_pending_bytes=1_000_000)) as host:
        host.provide("test.hold", hold)
        host.provide("test.made", lambda caller, e: made.append(caller.tenant))
        refusals, made = [], []

        async def flood(tenant):
            async with host.session(tenant) as session:
                await session.load(write("flood.py", source), grants=Grants(calls=["test"]))
                refusals.extend((await call(session, count=9))["result"])

        async with anyio.create_task_group() as group:
            for count, tenant in enumerate("aaab", 1):
                group.start_soon(flood, tenant)
                await until(lambda count=count: len(made) == count)
            go.set()
        assert (held.count("a"), held.count("b"), len(refusals)) == (9, 4, 32 - 13)
        assert all("Limits.tenant_pending_bytes" in each for each in refusals)
        await flood("a")
        assert len(held) > 13


async def test_a_tenants_fetches_wait_their_turn_and_leave_room_for_others(write):
    connections, go = [], anyio.Event()

    async def serve(stream):
        async with stream:
            connections.append((await stream.receive()).split()[1])
            await go.wait()
            await stream.send(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")

    async with (
        await anyio.create_tcp_listener(local_host="127.0.0.1") as listener,
        Host(store="sqlite://", limits=Limits(tenant_fetches=3)) as host,
        anyio.create_task_group() as server,
    ):
        server.start_soon(listener.serve, serve)
        address = f"127.0.0.1:{listener.extra(anyio.abc.SocketAttribute.local_port)}"

        async def fetch(tenant, count):
            async with host.session(tenant) as session:
                source = at_once('api.http.fetch(e["url"])')
                await session.load(write("fetch.py", source), grants=Grants(http=[address]))
                url = f"http://{address}/{tenant}"
                assert await call(session, url=url, count=count) == {"result": []}

        async with anyio.create_task_group() as group:
            group.start_soon(fetch, "noisy", 20)
            await until(lambda: len(connections) == 3)
            group.start_soon(fetch, "quiet", 1)
            await until(lambda: b"/quiet" in connections)
            assert len(connections) == 4
            go.set()
        assert len(connections) == 21
        server.cancel_scope.cancel()


async def test_look_ups_run_in_the_hosts_own_threads(session, write, monkeypatch):
    threads = []

    def look_up(*arguments, **named):
        threads.append(threading.current_thread().name)
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    source = at_once('api.http.fetch("http://a.test/")')
    await session.load(write("fetch.py", source), grants=Grants(http=["a.test"]))
    assert len((await call(session, count=3))["result"]) == 3
    assert [name.partition("_")[0] for name in threads] == ["modhost"] * 3


async def test_state_is_capped_over_a_tenants_sessions_and_given_back(write):
    source = at_once('api.state.set({"plugin": "keeper", "key": "k", "id": n}, "x" * 10_000)')
    async with Host(store="sqlite://", limits=Limits(tenant_state_bytes=100_000)) as host:
        sessions = [host.session(tenant) for tenant in ("a", "a", "b")]
        for session in sessions:
            await session.load(write("keeper.py", source))
        first, second, other = [(await call(each, count=6))["result"] for each in sessions]
        assert (first, len(second), other) == ([], 3, [])
        assert "Limits.tenant_state_bytes" in second[0]
        await sessions[0].aclose()
        assert await call(sessions[1], count=6) == {"result": []}


async def test_an_answer_kept_for_a_mods_start_is_given_back_with_the_mod():
    answers = []

    def register(on):
        @on("session.start")
        async def start(api, e, next):
            answers.append(await api.command.run({"command": "report"}))
            return await next(e)

    cores = {"command.run": lambda e: {"text": "x" * 6000}}
    async with Host(store="sqlite://", limits=Limits(tenant_state_bytes=10_000)) as host:
        session = host.session("a", cores=cores)
        for _ in range(3):
            await (await session.load(register, name="starter")).unload()
    assert len(answers) == 3


async def test_unsetting_the_embedders_variable_makes_no_room_for_state(write):
    keeper = at_once('api.state.set({"plugin": "keeper", "key": "k", "id": n}, "x" * 10_000)')
    async with Host(store="sqlite://", limits=Limits(tenant_state_bytes=100_000)) as host:
        first, second = host.session("a", env={"BIG": "x" * 40_000}), host.session("a")
        for session in (first, second):
            await session.load(write("keeper.py", keeper))
        assert await call(first, count=6) == {"result": []}
        unsets = 'def register(on):\n @on("session.start")\n async def start(api, e, next):\n'
        unsets += '  await api.env.set("BIG")\n  return await next(e)\n'
        await first.load(write("unsets.py", unsets), grants=Grants(env=["BIG"]))
        assert len((await call(second, count=6))["result"]) == 3


async def test_overruns_add_up_over_a_tenants_sessions(rogues):
    async with Host(store="sqlite://", limits=Limits(hook_ms=250)) as host:

        async def overrun(tenant):
            async with host.session(tenant) as session:
                mod = await session.load(rogues["wasm"])
                at_first = mod.status
                assert (await failure_of(session, "loop"))["cause"] == "cpu"
                return at_first, mod.status

        assert await overrun("a") == await overrun("a") == ("loaded", "loaded")
        assert await overrun("a") == ("loaded", "crashed")
        spent = host.usage("a").cpu_ms
        assert await overrun("a") == ("crashed", "crashed")
        assert host.usage("a").cpu_ms < spent + 125
        assert await overrun("b") == ("loaded", "loaded")
        await host.recover()
        assert await overrun("a") == ("loaded", "loaded")


async def test_tenants_that_have_long_gone_are_forgotten(host, probe, monkeypatch):
    monkeypatch.setattr(tenants, "_MOST_GONE", 2)
    for tenant in "abc":
        async with host.session(tenant) as session:
            await session.load(probe)
            await call(session)
    assert list(host.status()["tenants"]) == ["b", "c"]
    assert [host.usage(tenant).cpu_ms > 0 for tenant in "abc"] == [False, True, True]


async def test_session_end_does_not_pay_for_standing_in_line(write, tmp_path):

    source = """
        def register(on):
            @on("session.end")
            async def save(api, e, next):
                await api.store.set("first", 1)
                await api.store.set("second", 2)
                return await next(e)
    """
    async with Host(store=tmp_path / "store.db") as host:
        session = host.session("acme")
        await session.load(write("saver.py", source))
        other = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
        async with anyio.create_task_group() as group:
            group.start_soon(session.aclose)
            await anyio.sleep(2)  # Longer than the hooks' deadline.
            other.close()
        assert await host.export_store("acme") == {"saver": {"first": 1, "second": 2}}


@pytest.mark.parametrize("above", ["nothing", "a native mod"])
async def test_a_call_between_a_death_and_its_discovery_waits(host, session, probe, above):
    heard = []

    def native(on):
        on("tool.call", lambda api, e, next: heard.append(e["command"]) or next(e))

    if above != "nothing":
        await session.load(native, tier="prepend")
    await session.load(probe)
    await call(session, command="warm")
    for command, answer in (("ls", PASSED), ("forbidden", {"deny": "Forbidden."})):
        pid = host.worker_pids[0]
        os.kill(pid, signal.SIGKILL)
        assert await call(session, command=command) == answer
    assert heard == ([] if above == "nothing" else ["warm", "ls", "forbidden"])


async def test_a_load_between_a_death_and_its_discovery_waits(host, session, probe):
    await (await session.load(probe)).unload()
    os.kill(host.worker_pids[0], signal.SIGKILL)
    await session.load(probe)
    assert await call(session, command="forbidden") == {"deny": "Forbidden."}


async def test_an_error_in_a_supervising_task_is_a_death_that_is_recovered(probe, monkeypatch):
    fail = anyio.Event()

    async def faulty_watchdog(*arguments):
        await fail.wait()
        raise MemoryError

    monkeypatch.setattr(worker, "wait_for_hang", faulty_watchdog)
    async with Host(store="sqlite://") as host, host.session("acme") as session:
        await session.load(probe)
        monkeypatch.undo()
        fail.set()
        await until(lambda: strikes(host) == [1])
        assert await call(session) == PASSED


async def test_a_broken_worker_is_tried_again_and_its_mods_come_back(probe, monkeypatch):
    monkeypatch.setattr(worker, "_AWAITED_ATTEMPTS", 2)
    async with Host(store="sqlite://") as host, host.session("acme") as session:
        mod = await session.load(probe)
        with monkeypatch.context() as patch:
            tamper(patch, "raise SystemExit(1)")
            await kill_worker(host)
            assert (await failure_of(session))["cause"] == "lost"
            assert mod.status == "suspended"
        await until(lambda: mod.status == "loaded")
        assert await call(session) == PASSED


async def test_whoever_is_active_comes_back_first_and_the_idle_follow(host, write):
    source = """
        def register(on):
            @on("session.start")
            async def start(api, e, next):
                await api.ui.ask("Start?", ["yes", "no"])
                return await next(e)

            on("tool.call", lambda api, e, next: next(e))
    """
    people = [Person() for _ in range(30)]
    sessions = [host.session(f"tenant{n}", ask=person) for n, person in enumerate(people)]
    for person, session in zip(people, sessions, strict=True):
        person.answer.set()
        await session.load(write("asker.py", source))
        person.answer = anyio.Event()
    people[15].answer.set()
    await kill_worker(host)
    assert await call(sessions[15]) == PASSED
    await until(lambda: all(person.questions == 2 for person in people))


async def test_a_tenants_matchers_are_bounded_and_their_room_comes_back(write):
    source = """
        def register(on, options):
            names = [f"{options['list']}-{number:015}" for number in range(900)]
            on("tool.call", {"tool": names}, lambda api, e, next: {"deny": "listed"})
    """
    mod = write("listing.py", source)
    async with Host(limits=Limits(tenant_state_bytes=1 << 20)) as host:
        one, two, three = (host.session("acme") for _ in range(3))
        await one.load(mod, options={"list": "a"})
        await two.load(mod, options={"list": "b"})
        with pytest.raises(LoadError, match="tenant_state_bytes"):
            await three.load(mod, options={"list": "c"})
        await host.session("globex").load(mod, options={"list": "c"})
        await one.aclose()
        await two.load(write("empty.py", "def register(on): pass"))  # The worker has caught up.
        await three.load(mod, options={"list": "c"})
        assert await call(three, f"c-{7:015}") == {"deny": "listed"}


async def test_calls_past_the_running_ones_wait_in_order_unless_given_up(write):
    source = hook(
        """
        calls = [api.shop.wait({"n": n}) for n in range(10)]
        calls.pop(7).close()
        return {"result": await asyncio.gather(*calls)}
        """,
        "import asyncio",
    )
    started, running, most = [], 0, 0

    async def wait(caller, e):
        nonlocal running, most
        started.append(e["n"])
        most = max(most, running := running + 1)
        await anyio.sleep(0.05)
        running -= 1
        return e["n"]

    async with Host(store="sqlite://", limits=Limits(running_calls=3)) as host:
        session = host.session("acme", provide={"shop.wait": wait})
        await session.load(write("many.py", source), grants=Grants(calls=["shop"]))
        assert await call(session) == {"result": [0, 1, 2, 3, 4, 5, 6, 8, 9]}
    assert (sorted(started[:3]), sorted(started), most) == ([0, 1, 2], [*range(7), 8, 9], 3)


async def test_timers_that_a_hook_hears_hold_up_no_call(write):
    source = hook(
        """
        for _ in range(5):
            api.clock.after(3_600_000, print)
        await api.clock.sleep(1)
        return {"result": await api.store.increment("n")}
        """
    )
    audit = 'def register(on): on("clock.*", lambda api, e, next: next(e))'
    async with Host(store="sqlite://", limits=Limits(running_calls=3)) as host:
        session = host.session("acme")
        await session.load(write("audit.py", audit), tier="prepend")
        await session.load(write("timers.py", source))
        assert await call(session) == {"result": 1}
