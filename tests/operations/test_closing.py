"""However a session comes to be closed, its mods hear `session.end` once, and to its end."""

import asyncio
import subprocess
import sys
from contextvars import ContextVar

import anyio
import pytest

from modhost import Grants, Host, LoadError, ModhostError

pytestmark = pytest.mark.anyio

QUIET = "def register(on): pass"
SAVER = """
def register(on):
    @on("session.end")
    async def save(api, e, next):
        await api.gate.wait()
        await api.store.increment("saved")
        return await next(e)
"""


class Gate:
    """Holds a `session.end` hook up, half-way."""

    def __init__(self):
        self.reached, self.opened = anyio.Event(), anyio.Event()

    async def wait(self, caller, e):
        self.reached.set()
        await self.opened.wait()


@pytest.fixture
async def gate():
    return Gate()


@pytest.fixture
def open_saver(write, gate):
    path = write("saver.py", SAVER)

    async def open_saver(host):
        session = host.session("acme", provide={"gate.wait": gate.wait})
        await session.load(path, grants=Grants(calls=["gate.wait"]))
        return session

    return open_saver


async def times_saved():
    async with Host() as host:
        return (await host.export_store("acme")).get("saver", {}).get("saved", 0)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("cancels", [1, 3])
async def test_cancelling_the_task_that_closes_loses_nothing(open_saver, gate, cancels):
    async with Host() as host:
        closing = asyncio.create_task((await open_saver(host)).aclose())
        await gate.reached.wait()
        for _ in range(cancels):
            closing.cancel()
            await anyio.wait_all_tasks_blocked()
        gate.opened.set()
        with pytest.raises(asyncio.CancelledError):
            await closing
    assert await times_saved() == 1


async def test_a_second_close_waits_for_the_first(host, open_saver, gate):
    session = await open_saver(host)
    async with anyio.create_task_group() as group:
        group.start_soon(session.aclose)
        await gate.reached.wait()
        group.start_soon(session.aclose)
        await anyio.wait_all_tasks_blocked()
        gate.opened.set()
    assert await times_saved() == 1


async def test_leaving_the_host_ends_the_sessions_that_are_open(open_saver, gate):
    gate.opened.set()
    with anyio.CancelScope() as scope:
        async with Host() as host:
            for _ in range(70):  # More than may end at once.
                await open_saver(host)
            await host.drain()
            scope.cancel()
    assert await times_saved() == 70


async def test_the_core_of_a_close_has_the_callers_context_and_raises_to_it(host):
    user = ContextVar("user")

    async def core(e):
        await session.aclose()
        raise KeyError(user.get())

    def listener(on):
        on("session.end", lambda api, e, next: next(e))

    session = host.session("acme", cores={"session.end": core})
    mod = await session.load(listener)
    user.set("u-17")
    with pytest.raises(KeyError, match="u-17"):
        await session.aclose()
    assert mod.status == "unloaded"


def test_a_host_that_closes_as_the_program_exits_still_serves_calls(write, tmp_path):
    saver = SAVER.replace("api.gate.wait()", 'api.fs.write("saved", "yes")')
    program = f"""
        from modhost import Grants, blocking
        session = blocking.Host().start().session("acme")
        session.load({str(write("saver.py", saver))!r}, grants=Grants(fs_write=["."]))
    """
    command = [sys.executable, write("program.py", program)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.stderr, (tmp_path / "saved").read_text()) == ("", "yes")


def judge_behind(gate):
    def judge(on):
        @on("plugin.register")
        async def wait(api, e, next):
            await gate.wait(None, e)
            return await next(e)

    return judge


async def is_cut_short(work, *arguments, **settings):
    with pytest.raises(ModhostError, match="closed") as caught:
        await work(*arguments, **settings)
    assert not isinstance(caught.value, LoadError)


async def test_a_load_that_a_close_cuts_short_does_not_blame_the_mod(session, write, gate):
    await session.load(judge_behind(gate), tier="prepend")
    async with anyio.create_task_group() as group:
        group.start_soon(is_cut_short, session.load, write("quiet.py", QUIET))
        await gate.reached.wait()
        await session.aclose()


async def test_nor_do_installs_that_the_hosts_close_cuts_short(gate):
    async def install(tenant, id):
        await is_cut_short(tenant.install, QUIET.encode(), filename=f"{id}.py", id=id)

    judge = {"source": judge_behind(gate), "tier": "prepend"}
    async with anyio.create_task_group() as group, Host(mods=[judge]) as host:
        for id in ("first", "second"):
            group.start_soon(install, host.tenant("acme"), id)
        await gate.reached.wait()
