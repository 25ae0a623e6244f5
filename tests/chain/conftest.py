import pytest

from chain.stage import PUPPETS, RUNTIMES, Stage
from modhost import Host, Limits
from support.cc import compile_c


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def wasm(tmp_path_factory):
    return compile_c(
        PUPPETS / "puppet.c", tmp_path_factory.mktemp("c") / "puppet.wasm"
    ).read_bytes()


@pytest.fixture(scope="module")
def limits():
    return Limits()


@pytest.fixture(scope="module")
async def host(anyio_backend, limits, tmp_path_factory):
    """Shared by a module. No test here may cost it its worker."""
    async with Host(limits=limits, store=tmp_path_factory.mktemp("store") / "store.db") as host:
        host.declare("order.place", pinned=["id"])
        host.declare("order.seen", gate=False)
        yield host


@pytest.fixture
async def stage(host, tmp_path, wasm):
    stage, pids = Stage(host, tmp_path, wasm), host.worker_pids
    async with stage.session:
        yield stage
    assert host.worker_pids == pids


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    return request.param
