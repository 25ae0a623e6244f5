"""The plain POSIX side, which macOS uses. `.ci/posix` runs the suite's core on it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from modhost import Host, StartError
from modhost.chaos import kill_worker
from support.faults import PASSED, PROBE, call, until

pytestmark = pytest.mark.anyio

PROGRAM = Path(sys.executable).with_name("modhost")


@pytest.fixture(autouse=True)
def plain_side(monkeypatch):
    monkeypatch.setenv("MODHOST_SYSTEM", "posix")
    monkeypatch.delenv("MODHOST_ONE_WALL", raising=False)


async def test_a_host_runs_there_once_one_wall_is_accepted(write):
    with pytest.raises(StartError, match="one_wall=True"):
        async with Host(store="sqlite://"):
            pass
    async with Host(store="sqlite://", one_wall=True) as host, host.session("acme") as session:
        await session.load(write("probe.py", PROBE))
        await session.load(write("idle.ts", "export function register(on: unknown) {}"))
        assert "deny" in await call(session, command="forbidden")
        await kill_worker(host)
        assert await call(session) == PASSED
        assert host.status()["workers"][0]["private_bytes"] > 0


@pytest.mark.parametrize("language", ["python", "ts"])
def test_authoring_commands_work_and_say_that_there_is_one_wall(tmp_path, language):
    def modhost(*arguments):
        done = subprocess.run([PROGRAM, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr

    modhost("new", "my-mod", "--lang", language)
    for command in (["validate"], ["test", "--pytest"]):
        assert modhost(*command, "my-mod").count("one wall") == 1


def test_the_proxy_does_not_accept_one_wall_unasked(write):
    command = [PROGRAM, "mcp", write("probe.py", PROBE), "--", "cat"]
    done = subprocess.run(command, input="", capture_output=True, text=True)
    assert done.returncode == 3 and "MODHOST_ONE_WALL=1" in done.stderr


async def test_a_stuck_worker_ends_with_its_embedder():
    program = """
import os, signal
from modhost._process import child
from modhost.blocking import Host
stuck = "import time; from modhost_worker.loop.worker import WorkerLoop as W; "
stuck += "W.serve = lambda *_: time.sleep(100)"
head, _, last = child._BOOT.rpartition("\\n")
child._BOOT = "\\n".join([head, stuck, last])
print(Host(store="sqlite://", one_wall=True).start().worker_pids[0], flush=True)
signal.pause()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as embedder:
        worker = psutil.Process(int(embedder.stdout.readline()))
        os.kill(embedder.pid, signal.SIGKILL)
    await until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
