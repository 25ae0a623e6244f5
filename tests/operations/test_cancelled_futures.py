"""A server's code may await a future that was cancelled when a client left. The CancelledError
that comes of it is that code's own failure, and cancels nothing of the host's."""

import asyncio

import anyio
import pytest

from modhost import Host

pytestmark = pytest.mark.anyio

MOD = """
def register(on):
    @on("tool.call")
    async def talk(api, e, next):
        api.ui.log("called")
        return await next(e)

    @on("turn.step")
    async def relay(api, e, next):
        async for chunk in next(e):
            yield chunk

    on("session.end", lambda api, e, next: next(e))
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


def cancelled():
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    return future


async def awaits_it(*arguments):
    await cancelled()


def reads_it(*arguments):
    cancelled().result()


async def is_served(host, path):
    async with host.session("other") as session:
        await session.load(path)
        return await session.call_tool("t", {}, len) == {"result": 0}


@pytest.mark.parametrize("callback", [awaits_it, reads_it])
@pytest.mark.parametrize("name", ["on_notice", "on_status", "on_record"])
async def test_in_a_callback_it_is_only_logged(write, name, callback):
    path, given = write("mod.py", MOD), {name: callback}
    on_notice = given.pop("on_notice", None)
    async with Host(**given) as host, host.session("acme", on_notice=on_notice) as session:
        await session.load(path)
        assert await session.call_tool("t", {}, len) == {"result": 0}
        await anyio.wait_all_tasks_blocked()
        assert await is_served(host, path)


async def test_in_a_core_it_reaches_the_caller(host, write):
    session, path = host.session("acme", cores={"session.end": awaits_it}), write("mod.py", MOD)
    await session.load(path)
    step = {"turnId": "t", "index": 0, "model": "small", "messageCount": 1}
    with pytest.raises(asyncio.CancelledError):
        await session.stream("turn.step", step, awaits_it, into=awaits_it)
    with pytest.raises(asyncio.CancelledError):
        await session.aclose()
    assert await is_served(host, path)
