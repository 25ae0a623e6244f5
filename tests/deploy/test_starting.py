"""A worker starts under servers and limits that differ from a terminal's, or says why not."""

import shutil
import subprocess
import sys

import pytest

from modhost import Host, StartError
from support.faults import PASSED, PROBE, call, tamper

pytestmark = pytest.mark.anyio

PROGRAM = """
import sys
from modhost.blocking import Host

with Host(store="sqlite://") as host:
    for number in range(int(sys.argv[2])):
        with host.session("acme") as session:
            session.load(sys.argv[1])
            session.call_tool("Bash", {}, lambda _: "ok")
print("answered")
"""


def run(mod, conversations=1, prelude=""):
    command = [sys.executable, "-c", prelude + PROGRAM, mod, str(conversations)]
    return subprocess.run(command, capture_output=True, text=True)


async def assert_both_children_work(write):
    async with Host(store="sqlite://") as host, host.session("acme") as session:
        await session.load(write("probe.py", PROBE))
        await session.load(write("idle.ts", "export function register(on: unknown) {}"))
        assert await call(session) == PASSED


@pytest.mark.parametrize("executable", [shutil.which("false"), ""])
async def test_a_server_that_embeds_python(monkeypatch, write, executable):
    monkeypatch.setattr(sys, "executable", executable)
    await assert_both_children_work(write)


@pytest.mark.skipif(sys.platform != "linux", reason="the variable is Linux's")
async def test_a_python_that_needs_a_library_path(monkeypatch, tmp_path, write):
    python = write(
        "python3",
        f"""\
        #!/bin/sh
        [ "$LD_LIBRARY_PATH" = "{tmp_path}/lib" ] && exec "{sys.executable}" "$@"
        """,
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", "lib")
    await assert_both_children_work(write)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS does not enforce the limit")
@pytest.mark.parametrize("gibibytes", [2, 8])
def test_too_little_address_space_is_named(write, gibibytes):
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({gibibytes << 30},) * 2)"
    error = run(write("probe.py", PROBE), prelude=limit).stderr.splitlines()[-1]
    assert "StartError" in error and "address space" in error and "ulimit -v" in error
    assert "wasmtime" not in error


@pytest.mark.parametrize(
    "change",
    [
        "sys.modules['wasmtime'] = None",
        "sys.modules['wasmtime.component'] = None",
        "import wasmtime; del wasmtime.Config.wasm_gc",
        "import wasmtime; del wasmtime._ffi.wasmtime_val_raw_t",
        "import wasmtime; wasmtime.Engine.increment_epoch = lambda self: None",
        "import wasmtime; wasmtime.Module.deserialize_file = lambda: None",
    ],
)
async def test_an_incompatible_wasmtime_is_one_error(monkeypatch, capfd, change):
    tamper(monkeypatch, change)
    with pytest.raises(StartError, match=r"installed wasmtime \(\d+\.") as raised:
        async with Host(store="sqlite://"):
            pass
    assert str(raised.value).count("install wasmtime 51") == 1
    assert "Traceback" not in capfd.readouterr().err


def test_with_logging_unconfigured_only_warnings_are_printed(write):
    quiet = run(write("probe.py", PROBE), 3, prelude="import structlog")
    assert (quiet.stdout, quiet.stderr) == ("answered\n", "")
    failing = run(write("failing.py", PROBE.replace('e.get("command")', "1 / 0")))
    assert failing.stdout == "answered\n"
    [line] = failing.stderr.splitlines()
    assert "hook failed" in line and "ZeroDivisionError" in line


def test_a_pth_file_does_not_run_in_the_worker(tmp_path, write):
    """Monitoring agents start their threads that way, and those would be outside Landlock."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "agent.pth").write_text("import sys; sys.stderr.write('agent')")
    python = tmp_path / "venv/bin/python"
    done = run(write("probe.py", PROBE), prelude=f"import sys; sys.executable = {str(python)!r}")
    assert (done.stdout, done.stderr) == ("answered\n", "")


@pytest.mark.parametrize("api", ["modhost", "modhost.blocking"])
def test_a_worker_can_be_started_before_the_supervisor_is_imported(api):
    """The two take about as long, so a warm start is as quick as it is only if they overlap."""
    program = f"import sys; from {api} import Host; Host(); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    slow = {"modhost._lifecycle", "modhost._store", "msgspec", "psutil", "structlog"}
    assert slow.isdisjoint(imported)


def test_naming_a_session_or_a_mod_does_not_import_the_supervisor():
    program = "import sys; from modhost import Mod, Session; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "modhost._lifecycle.session" not in imported


@pytest.mark.linux
def test_address_space_that_runs_out_later_is_named(write):
    program = """
import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (40 << 30,) * 2)
from modhost.blocking import Host
with Host(store="sqlite://") as host:
    for number in range(20):
        host.session(f"tenant-{number}").load(sys.argv[1])
"""
    command = [sys.executable, "-c", program, write("probe.py", PROBE)]
    error = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert "LoadError" in error and "ulimit -v" in error
