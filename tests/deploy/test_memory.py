"""Default memory limits come from the cgroup. The tests give the host a stand-in for its tree."""

import pytest

from modhost import Host, Limits
from modhost._base import system
from support.faults import PASSED, PROBE, call, hook, strikes, until

pytestmark = [pytest.mark.anyio, pytest.mark.linux]

GIB = 1 << 30


@pytest.fixture
def cgroup(monkeypatch, write, tmp_path):
    def make(membership, files):
        for name, size in files.items():
            write(f"cgroup/{name}", f"{size}\n")
        monkeypatch.setattr(system, "CGROUP_MEMBERSHIP", write("membership", membership))
        monkeypatch.setattr(system, "CGROUP_ROOT", tmp_path / "cgroup")

    return make


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/\n", {"memory.max": GIB}),
        ("0::/pod/app\n", {"pod/memory.max": GIB, "pod/app/memory.max": "max"}),
        ("0::/app\n", {"app/memory.max": 8 * GIB, "app/memory.high": GIB}),
        ("4:memory:/docker/a1\n0::/\n", {"memory/memory.limit_in_bytes": GIB}),
        ("4:cpu,memory:/app\n", {"memory/app/memory.limit_in_bytes": GIB}),
    ],
    ids=["container", "parent", "high", "version 1 container", "version 1"],
)
def test_workers_share_half_of_the_limit(cgroup, membership, files):
    cgroup(membership, files)
    limits = Host(workers=2).limits
    assert GIB // 8 <= 2 * limits.worker_memory_bytes <= GIB // 2
    assert limits.tenant_memory_bytes < limits.worker_memory_bytes


def test_limits_that_the_embedder_gave_stay(cgroup):
    cgroup("0::/\n", {"memory.max": GIB})
    limits = Host(limits=Limits(worker_memory_bytes=3 * GIB, hook_ms=5)).limits
    assert (limits.worker_memory_bytes, limits.hook_ms) == (3 * GIB, 5)


async def test_a_greedy_tenant_is_evicted_long_before_the_limit(cgroup, write):
    cgroup("0::/\n", {"memory.max": GIB // 2})
    source = hook(
        "kept.append(random.randbytes(40 << 20)); return await next(e)", "import random; kept = []"
    )
    async with Host(store="sqlite://") as host, host.session("innocent") as innocent:
        await innocent.load(write("probe.py", PROBE))
        await innocent.load(write("idle.ts", "export function register(on: unknown) {}"))
        mods = []
        for _ in range(6):
            mods.append(await (session := host.session("greedy")).load(write("hog.py", source)))
            await call(session)
        await until(lambda: any(mod.status == "crashed" for mod in mods))
        assert host.status()["workers"][0]["private_bytes"] < GIB // 4
        assert (await call(innocent), strikes(host)) == (PASSED, [0])
