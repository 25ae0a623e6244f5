import os
import shutil
import signal
import sys

import anyio
import psutil
import pytest

from modhost._capabilities import processes
from modhost._errors import CallError
from modhost._grants import Grants
from modhost_abi.limits import Limits

pytestmark = pytest.mark.anyio

LIMITS = Limits(process_output_bytes=300_001)
LEAVES_A_CHILD = "sleep 100 & echo $! > pid; echo started"


@pytest.fixture
def grants(tmp_path):
    programs = ["sh", "cat", "env", "echo", "pwd", "no-such-program", sys.executable]
    return Grants(process=programs, env=["A", "LD_*", "PATH"], fs_read=[tmp_path / "granted"])


@pytest.fixture
def run(grants, tmp_path):
    return lambda *argv, **init: processes.run(
        {"argv": list(argv), "init": init}, grants, LIMITS, str(tmp_path)
    )


@pytest.fixture
def spawn(grants, tmp_path):
    return lambda script, emit, **rest: processes.spawn(
        {"argv": ["sh", "-c", script], **rest}, grants, LIMITS, str(tmp_path), emit
    )


async def ended(pid_file):
    with anyio.fail_after(20):
        try:
            process = psutil.Process(int(pid_file.read_text()))
            while process.status() != psutil.STATUS_ZOMBIE:
                await anyio.sleep(0.01)
        except psutil.NoSuchProcess:
            pass
    return True


async def test_output_and_exit_codes(run):
    assert await run("sh", "-c", "cat; echo é >&2; exit 3", stdin="in") == {
        "exitCode": 3,
        "stdout": "in",
        "stderr": "é\n",
        "isStdoutTruncated": False,
        "isStderrTruncated": False,
    }
    assert (await run("sh", "-c", "kill -9 $$", stdin="x" * 500_000))["exitCode"] == 1
    assert (await run("echo", "$HOME; *"))["stdout"] == "$HOME; *\n"
    assert (await run(shutil.which("env"), env={"A": "1"}))["stdout"] == "A=1\n"


async def test_long_output_is_cut_between_characters(run):
    result = await run("cat", stdin="é" * 400_000)
    assert (result["stdout"], result["isStdoutTruncated"]) == ("é" * 150_000, True)


async def test_the_folder_cannot_swap_the_program(run, tmp_path, monkeypatch):
    fake = tmp_path / "granted/pwd"
    fake.parent.mkdir()
    fake.write_text("#!/bin/sh\necho fake")
    fake.chmod(0o755)
    monkeypatch.chdir(fake.parent)
    monkeypatch.setenv("PATH", f".:{os.environ['PATH']}")
    assert (await run("pwd", cwd="granted"))["stdout"] == f"{fake.parent}\n"
    for name in ("./pwd", str(fake)):
        with pytest.raises(CallError, match="not granted"):
            await run(name, cwd="granted")


@pytest.mark.parametrize(
    ("argv", "init", "message"),
    [
        (["true"], {}, r'Grants\(process=\["true"\]\)'),
        (["env"], {"env": {"B": "1"}}, r'Grants\(env=\["B"\]\)'),
        (["env"], {"env": {"LD_PRELOAD": "x"}}, "what code runs"),
        (["env"], {"env": {"PATH": "."}}, "what code runs"),
        (["pwd"], {"cwd": ".."}, "outside the granted"),
        (["pwd"], {"cwd": "granted/missing"}, "its cwd"),
        (["no-such-program"], {}, "no such program"),
        (["echo", "\0"], {}, "NUL"),
        ([], {}, "argv"),
        (["echo"], {"timeoutMs": -1}, "timeoutMs"),
    ],
)
async def test_refusals(run, argv, init, message):
    with pytest.raises(CallError, match=message):
        await run(*argv, **init)


async def test_the_group_ends_with_its_leader_and_no_descriptor_is_left(run, tmp_path):
    await run("echo")
    before = psutil.Process().num_fds()
    assert (await run("sh", "-c", LEAVES_A_CHILD))["stdout"] == "started\n"
    assert await ended(tmp_path / "pid")
    assert psutil.Process().num_fds() <= before


async def test_the_group_ends_on_timeout(run, tmp_path):
    with pytest.raises(CallError, match="400 ms") as failure:
        await run("sh", "-c", f"{LEAVES_A_CHILD}; wait", timeoutMs=400)
    assert failure.value.code == "timeout"
    assert await ended(tmp_path / "pid")


async def test_the_group_ends_on_cancellation(spawn, tmp_path):
    async def emit(chunk):
        scope.cancel()

    with anyio.CancelScope() as scope:
        await spawn(f"{LEAVES_A_CHILD}; wait", emit)
    assert scope.cancelled_caught
    assert await ended(tmp_path / "pid")


async def test_the_group_ends_when_emit_raises(spawn, tmp_path):
    async def emit(chunk):
        raise KeyError("gone")

    with pytest.raises(KeyError):
        await spawn(f"{LEAVES_A_CHILD}; wait", emit)
    assert await ended(tmp_path / "pid")


async def test_a_daemon_that_keeps_the_pipe_does_not_hold_the_call(run):
    script = "import subprocess as s; print(s.Popen(['sleep', '100'], start_new_session=True).pid)"
    result = await run(sys.executable, "-c", script)
    os.kill(int(result["stdout"]), signal.SIGKILL)
    assert result["exitCode"] == 0


async def test_spawn_holds_the_child_back_and_keeps_characters_whole(spawn, tmp_path):
    chunks = []

    async def emit(chunk):
        if not chunks:
            await anyio.sleep(0.1)
            assert not (tmp_path / "done").exists()
        chunks.append(chunk)

    result = await spawn("cat; : > done; kill -TERM $$", emit, input="€" * 500_000)
    assert result == {"code": None, "signal": "SIGTERM"}
    assert "".join(chunk["text"] for chunk in chunks) == "€" * 500_000
    assert {chunk["stream"] for chunk in chunks} == {"stdout"}
