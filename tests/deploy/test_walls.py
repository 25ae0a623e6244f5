"""The second wall is real on old kernels too, or the host does not start."""

from pathlib import Path

import psutil
import pytest

from modhost import Host, LoadError, StartError
from support.faults import PASSED, PROBE, call, tamper

pytestmark = [pytest.mark.anyio, pytest.mark.linux]

SCRIPT = "export function register(on: unknown) {}"
# Stands in for an older kernel, and reports how many threads its Landlock would have to cover.
OLD_LANDLOCK = """
    from modhost_worker.system import landlock
    def abi_version(real=landlock.abi_version):
        os.write(2, b"threads: %d\\n" % len(os.listdir("/proc/self/task")))
        return min(real(), {version})
    landlock.abi_version = abi_version
"""
# As a strict container profile would.
REFUSING = """
    from modhost_worker.system import seccomp
    profile = seccomp.Filter(seccomp.ALLOW)
    profile.add("{name}", action=seccomp.ERRNO | 1)
    profile.load()
"""
NO_LIBRARY = "from modhost_worker.system import seccomp; seccomp.LIBRARY = 'absent'"


@pytest.mark.parametrize("version", [1, 4, 7])
async def test_an_old_landlock_covers_the_whole_worker(monkeypatch, capfd, write, version):
    tamper(monkeypatch, OLD_LANDLOCK.format(version=version))
    async with Host(store="sqlite://") as host, host.session("acme") as session:
        if "does not offer" in host.lockdown["landlock"]:
            pytest.skip(host.lockdown["landlock"])
        assert host.lockdown == {"landlock": "applied", "seccomp": "applied"}
        await session.load(write("probe.py", PROBE))
        assert await call(session) == PASSED
    assert capfd.readouterr().err == "threads: 1\n"


async def test_a_kernel_without_landlock_still_has_seccomp(monkeypatch):
    tamper(monkeypatch, REFUSING.format(name="landlock_create_ruleset"))
    async with Host(store="sqlite://") as host:
        assert "does not offer" in host.lockdown["landlock"]
        assert host.lockdown["seccomp"] == "applied"


async def test_a_child_that_had_to_compile_is_confined_with_one_thread(
    monkeypatch, capfd, write, tmp_path
):
    async with Host(store="sqlite://") as host, host.session("acme") as session:
        monkeypatch.setenv("MODHOST_CACHE", str(tmp_path / "empty"))
        tamper(monkeypatch, OLD_LANDLOCK.format(version=7), module="helper")
        await session.load(write("idle.ts", SCRIPT))
    assert capfd.readouterr().err == "threads: 1\n"
    assert list(tmp_path.glob("empty/*"))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(REFUSING.format(name="prctl"), "allow prctl"), (NO_LIBRARY, "libseccomp2")],
    ids=["prctl", "library"],
)
async def test_without_seccomp_a_host_starts_only_if_one_wall_is_accepted(
    monkeypatch, write, fault, cause
):
    tamper(monkeypatch, fault)
    children = psutil.Process().children()
    with pytest.raises(StartError, match=rf"{cause}.*one_wall=True"):
        async with Host(store="sqlite://"):
            pass
    assert psutil.Process().children() == children

    async with Host(store="sqlite://", one_wall=True) as host, host.session("acme") as session:
        assert cause in host.lockdown["seccomp"]
        await session.load(write("probe.py", PROBE))
        assert await call(session) == PASSED


async def test_the_variable_accepts_one_wall_unless_the_embedder_forbids_it(monkeypatch):
    tamper(monkeypatch, NO_LIBRARY)
    monkeypatch.setenv("MODHOST_ONE_WALL", "1")
    async with Host(store="sqlite://") as host:
        assert host.lockdown["seccomp"] != "applied"
    with pytest.raises(StartError):
        async with Host(store="sqlite://", one_wall=False):
            pass


async def test_a_helper_without_seccomp_compiles_nothing(monkeypatch, write):
    tamper(monkeypatch, NO_LIBRARY, module="helper")
    async with Host(store="sqlite://") as host, host.session("acme") as session:
        with pytest.raises(LoadError, match="libseccomp"):
            await session.load(write("idle.ts", SCRIPT))


async def test_the_walls_need_no_ldconfig_and_no_compiler(monkeypatch):
    tamper(monkeypatch, "import ctypes.util; ctypes.util.find_library = lambda name: None")
    async with Host(store="sqlite://") as host:
        assert "Seccomp:\t2" in Path(f"/proc/{host.worker_pids[0]}/status").read_text()
