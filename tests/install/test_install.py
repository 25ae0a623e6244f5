import os
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = ("host/modhost", "host/modhost_pytest", "worker/modhost_worker", "abi/modhost_abi")
PROGRAM = Path(sys.executable).with_name("modhost")

# Hides the checkout, and finds the wheel's files by a relative path, as for a vendored copy.
FROM_THE_WHEEL = """
import sys
sys.path[:] = ["vendor", *(path for path in sys.path if path not in {hidden!r})]
from modhost._cli import main
main(["demo"])
"""


def run(*command, **settings):
    return subprocess.run(command, capture_output=True, text=True, **settings)


@pytest.fixture
def vendor(tmp_path):
    """The wheel, built from the source archive as a release is, and unpacked."""
    build = [sys.executable, "-m", "hatchling", "build", "-d", tmp_path, "-t"]
    subprocess.run([*build, "sdist"], cwd=ROOT, check=True)
    [archive] = tmp_path.glob("*.tar.gz")
    subprocess.run(["tar", "xzf", archive], cwd=tmp_path, check=True)
    subprocess.run([*build, "wheel"], cwd=str(archive).removesuffix(".tar.gz"), check=True)
    [wheel] = tmp_path.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as files:
        files.extractall(tmp_path / "vendor")
    return tmp_path / "vendor"


def sources(folder):
    kinds = {".py", ".typed", ".js", ".ts", ".tsx", ".json", ".wat", ".c", ".h", ".template"}
    return {
        path.relative_to(folder): path.read_bytes()
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if (path := Path(parent, name)).suffix in kinds
    }


def test_the_wheel_is_whole_and_runs_the_demo_outside_the_checkout(vendor):
    for package in PACKAGES:
        assert sources(vendor / Path(package).name) == sources(ROOT / package)
    assert (vendor / "modhost/py.typed").exists()
    assert not [path for path in vendor.rglob("*") if path.suffix in (".wasm", ".so", ".pyc")]
    script = FROM_THE_WHEEL.format(hidden=[str((ROOT / each).parent) for each in PACKAGES])
    done = run(sys.executable, "-I", "-W", "error", "-c", script, cwd=vendor.parent)
    assert done.returncode == 0, done.stderr
    assert "denied: A force push" in done.stdout


def wait_until(condition):
    while not (outcome := condition()):
        time.sleep(0.02)
    return outcome


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_ctrl_c_ends_the_first_build(tmp_path, monkeypatch):
    monkeypatch.setenv("MODHOST_CACHE", str(tmp_path))
    # A test run in the background would hand down that Ctrl-C is ignored.
    with subprocess.Popen(
        [PROGRAM, "prepare"], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as command:
        try:
            wait_until(lambda: list(tmp_path.glob("*.building/.tmp*")))
            family = psutil.Process(command.pid).children(recursive=True)
        finally:
            command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    assert len(family) == 2
    wait_until(lambda: all(map(is_gone, family)))
    assert not list(tmp_path.glob("*.building/*.wasm")), "the builder ran to its end"


def test_a_home_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    done = run(PROGRAM, "demo", env={"HOME": str(tmp_path / "file/home")})
    assert done.returncode == 3
    assert "set MODHOST_CACHE" in done.stderr and "Traceback" not in done.stderr
