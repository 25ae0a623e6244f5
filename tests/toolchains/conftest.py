import pytest

from modhost import Host


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def host():
    async with Host(store="sqlite://") as host:
        yield host


@pytest.fixture
def notices():
    return []


@pytest.fixture
async def session(host, notices):
    async with host.session("acme", on_notice=notices.append) as session:
        yield session


@pytest.fixture
def output(notices):
    """`output()` gives each (level, line) that mods have written so far."""
    return lambda: [(each.details["level"], each.text) for each in notices if each.kind == "output"]


@pytest.fixture
def call(session):
    """`call(tool, prints, **arguments)` runs a tool. Without `prints` it gives back its event."""

    async def call(tool, prints=None, **arguments):
        async def core(e):
            return {"result": e if prints is None else prints}

        return await session.dispatch("tool.call", {"tool": tool, **arguments}, core=core)

    return call
