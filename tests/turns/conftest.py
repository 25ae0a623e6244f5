import pytest

from modhost import Host
from support.model_server import model_server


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
