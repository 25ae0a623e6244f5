import pytest

from modhost import Host
from support.model_server import model_server
from support.samples import REDACTOR


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def host():
    async with Host(store="sqlite://") as host:
        yield host


@pytest.fixture
def model():
    with model_server() as server:
        yield server


def no_cards(on):
    @on("prompt.submit")
    async def submit(api, e, next):
        return {"drop": "No cards."} if "card" in e["text"] else await next(e)


@pytest.fixture(scope="module")
async def guarded(host):
    async with host.session("guarded") as session:
        await session.load(REDACTOR)
        await session.load(no_cards)
        yield session
