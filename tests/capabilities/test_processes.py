import os
import shutil
import signal
import sys
from contextlib import suppress

import anyio
import psutil
import pytest

from modhost import Grants, Limits
from support.probes import Rejected, probing_host, until

pytestmark = pytest.mark.anyio

LEAVES_A_CHILD = "sleep 100 & echo $! > $$; mv $$ pid; echo started"
STEPS = {"spawn": "drain(api.process.spawn(a[0]))", "peek": "peek(api.process.spawn(a[0]))"}
PEEK = """
async def peek(stream):
    async for chunk in stream:
        return chunk
"""


@pytest.fixture(scope="module", params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
async def process(session, probe, tmp_path):
    programs = ["sh", "cat", "env", "echo", "pwd", "no-such-program", sys.executable]
    grants = Grants(process=programs, env=["A", "LD_*", "PATH"], fs_read=[tmp_path / "granted"])
    return await probe(session, "process.run", steps=STEPS, hooks=PEEK, grants=grants)


@pytest.fixture
def run(process):
    return lambda *argv, **init: process("process.run", list(argv), init)


def has_ended(pid_file):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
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
    variables = (await run(shutil.which("env"), env={"A": "1"}))["stdout"].splitlines()
    assert [line.partition("=")[0] for line in variables] == ["A", "PATH"]
    long = await run("cat", stdin="é" * 400_000)
    assert (long["stdout"], long["isStdoutTruncated"]) == ("é" * 150_000, True)


async def test_output_is_cut_to_fit_a_message(probe):
    limits = Limits(message_bytes=200_000, process_output_bytes=100_000)
    async with probing_host(limits=limits) as host, host.session("acme") as session:
        process = await probe(session, "process.run", grants=Grants(process=["sh"]))
        lines, zeros = "yes é | head -c 150000", "head -c 50000 /dev/zero"
        both = await process("process.run", ["sh", "-c", f"{lines}; {lines} >&2; exit 3"])
        assert (both["exitCode"], both["stderr"][:20_000]) == (3, "é\n" * 10_000)
        assert both["stdout"][:20_000] == "é\n" * 10_000
        one = await process("process.run", ["sh", "-c", f"{zeros}; echo why >&2"])
        assert (one["isStdoutTruncated"], one["stdout"][:30_000]) == (True, "\0" * 30_000)
        assert (one["isStderrTruncated"], one["stderr"]) == (False, "why\n")


async def test_the_folder_cannot_swap_the_program(run, tmp_path, monkeypatch):
    fake = tmp_path / "granted/pwd"
    fake.parent.mkdir()
    fake.write_text("#!/bin/sh\necho fake")
    fake.chmod(0o755)
    monkeypatch.chdir(fake.parent)
    monkeypatch.setenv("PATH", f".:{os.environ['PATH']}")
    assert (await run("pwd", cwd="granted"))["stdout"] == f"{fake.parent}\n"
    for name in ("./pwd", str(fake)):
        with pytest.raises(Rejected, match="not granted"):
            await run(name, cwd="granted")


async def test_a_child_finds_the_granted_programs_and_the_systems(
    session, probe, write, tmp_path, monkeypatch
):
    for name, text in {
        "scripts/lint": "#!/usr/bin/env runner\n",
        "runtime/runner": "#!/bin/sh\necho linted | cat; formatter; private\n",
        "elsewhere/formatter": "#!/bin/sh\necho formatted\n",
        "unlisted/private": "#!/bin/sh\necho found\n",
    }.items():
        write(name, text).chmod(0o755)
    folders = [str(tmp_path / name) for name in ("unlisted", "scripts", "runtime/")]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))
    grants = Grants(process=["lint", "runner", tmp_path / "elsewhere/formatter"])
    call = await probe(session, "process.run", grants=grants)
    assert (await call("process.run", ["lint"]))["stdout"] == "linted\nformatted\n"


async def test_refusals(run):
    for argv, init, message in [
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
    ]:
        with pytest.raises(Rejected, match=message):
            await run(*argv, **init)


async def test_the_group_ends_with_its_leader_and_no_descriptor_is_left(run, tmp_path):
    await run("echo")
    before = psutil.Process().num_fds()
    assert (await run("sh", "-c", LEAVES_A_CHILD))["stdout"] == "started\n"
    await until(lambda: has_ended(tmp_path / "pid"))
    assert psutil.Process().num_fds() <= before


async def test_the_group_ends_on_timeout(run, tmp_path):
    with pytest.raises(Rejected, match="600 ms") as failure:
        await run("sh", "-c", f"{LEAVES_A_CHILD}; wait", timeoutMs=600)
    assert failure.value.code == "timeout"
    await until(lambda: has_ended(tmp_path / "pid"))


@pytest.mark.parametrize("step", ["process.run", "spawn"])
@pytest.mark.parametrize("ending", ["cancel", "unload"])
async def test_the_group_ends_with_the_dispatch_or_the_mod(process, tmp_path, step, ending):
    argv = ["sh", "-c", f"{LEAVES_A_CHILD}; wait"]
    e = {"mod": "probe", "step": step, "arguments": [{"argv": argv} if step == "spawn" else argv]}
    async with anyio.create_task_group() as group:
        group.start_soon(process.session.dispatch, "probe.run", e)
        await until((tmp_path / "pid").exists)
        assert not has_ended(tmp_path / "pid")
        if ending == "cancel":
            group.cancel_scope.cancel()
        else:
            await process.mod.unload()
    with anyio.fail_after(20):  # Sooner than the child's own timeout.
        await until(lambda: has_ended(tmp_path / "pid"))


async def test_leaving_the_loop_ends_the_group(process, tmp_path):
    first = await process("peek", {"argv": ["sh", "-c", f"{LEAVES_A_CHILD}; wait"]})
    assert first == {"stream": "stdout", "text": "started\n"}
    await until(lambda: has_ended(tmp_path / "pid"))


async def test_a_mod_has_only_so_many_children(run, tmp_path):
    async with anyio.create_task_group() as group:
        for name in "ab":
            group.start_soon(run, "sh", "-c", f": > {name}; until [ -e go ]; do sleep 0.01; done")
        await until(lambda: (tmp_path / "a").exists() and (tmp_path / "b").exists())
        with pytest.raises(Rejected, match=r"Limits\.processes"):
            await run("echo")
        (tmp_path / "go").touch()
    assert (await run("echo"))["exitCode"] == 0


async def test_a_daemon_that_keeps_the_pipe_does_not_hold_the_call(run):
    script = "import subprocess as s; print(s.Popen(['sleep', '100'], start_new_session=True).pid)"
    result = await run(sys.executable, "-c", script)
    os.kill(int(result["stdout"]), signal.SIGKILL)
    assert result["exitCode"] == 0


async def test_spawn_keeps_characters_whole(process):
    request = {"argv": ["sh", "-c", "cat; kill -TERM $$"], "input": "€" * 200_000}
    chunks, result = await process("spawn", request)
    assert result == {"code": None, "signal": "SIGTERM"}
    assert "".join(chunk["text"] for chunk in chunks) == "€" * 200_000


async def test_a_slow_reader_holds_the_child_back(session, mod, tmp_path):
    hooks = """
    @on("probe.run")
    async def read(api, e, next):
        early = None
        async for chunk in api.process.spawn(argv=["sh", "-c", "cat; : > done"], input="x" * 2**21):
            if early is None:
                await api.clock.sleep(100)
                early = await api.fs.exists("done")
        return {"early": early, "late": await api.fs.exists("done")}
    """
    await mod(session, "reader", hooks, grants=Grants(process=["sh"], fs_read=[tmp_path]))
    assert await session.dispatch("probe.run", {}) == {"early": False, "late": True}
