import itertools

import pytest

from modhost import Host
from support.postgres import postgres_server, postgres_url  # noqa: F401

_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def heard():
    return []


@pytest.fixture(scope="module")
async def host(tmp_path_factory, heard):
    store = tmp_path_factory.mktemp("store") / "store.db"
    async with Host(store=store, secret_key="k" * 32, on_record=heard.append) as host:
        yield host


@pytest.fixture
def tenant(host):
    return host.tenant(f"tenant-{next(_NUMBERS)}")


@pytest.fixture
async def session(host, tenant):
    async with host.session(tenant.name) as session:
        yield session


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{tmp_path}/store.db"
