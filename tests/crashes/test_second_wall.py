"""What a worker that has been broken into can and cannot do."""

import contextlib
import os
import random
from pathlib import Path

import anyio
import psutil
import pytest
import structlog.testing

from modhost import Host, Limits, LoadError, ModhostError, Trace
from modhost.chaos import kill_worker
from support.faults import PASSED, Core, call, failure_of, strikes, tamper, until

pytestmark = pytest.mark.anyio


def when_confined(lines):
    """Code for `tamper` that runs these lines inside the walls, in place of serving."""
    return (
        "import socket, time\nfrom modhost_worker.loop.worker import WorkerLoop\n"
        "def serve(self, ticker, serve=WorkerLoop.serve):\n"
        + "".join(f"    {line}\n" for line in lines)
        + "    serve(self, ticker)\nWorkerLoop.serve = serve\n"
    )


@pytest.mark.linux
async def test_the_worker_gets_no_variables_and_no_descriptors_of_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("API_KEY", "secret")
    with open(tmp_path / "secret", "w") as secret:
        os.set_inheritable(secret.fileno(), True)
        async with Host(store=tmp_path / "secret.db") as host:
            folder = Path("/proc", str(host.worker_pids[0]))
            assert (folder / "environ").read_bytes() == b""
            targets = [
                os.readlink(each) for each in (folder / "fd").iterdir() if int(each.name) > 2
            ]
    assert [target for target in targets if "secret" in target] == []
    assert sum(target.startswith("socket:") for target in targets) == 1


@pytest.mark.linux
async def test_the_running_worker_cannot_open_a_file_make_a_socket_or_start_a_process(
    monkeypatch, tmp_path, probe, capfd
):
    attempts = [
        f"open({str(probe)!r})",
        f"open({str(tmp_path / 'made')!r}, 'w')",
        f"os.stat({str(probe)!r})",
        "socket.socket()",
        "os.fork() or os._exit(0)",
    ]
    lines = []
    for attempt in attempts:
        lines += [f"try: {attempt}", "except PermissionError: os.write(2, b'refused ')"]
    tamper(monkeypatch, when_confined(lines))
    async with Host() as host, host.session("acme") as session:
        await session.load(probe)
        assert host.lockdown["seccomp"] == "applied"
        for thread in psutil.Process(host.worker_pids[0]).threads():
            assert "Seccomp:\t2" in Path(f"/proc/{thread.id}/status").read_text()
    assert capfd.readouterr().err.count("refused ") == len(attempts)


@pytest.mark.linux
async def test_a_wall_that_cannot_be_raised_is_reported(monkeypatch):
    tamper(monkeypatch, "from modhost_worker.system import seccomp; seccomp.LIBRARY = 'absent'")
    with structlog.testing.capture_logs() as logs:
        async with Host(one_wall=True) as host:
            assert "libseccomp" in host.lockdown["seccomp"]
    assert ("warning", "seccomp") in [(line["log_level"], line.get("wall")) for line in logs]


@pytest.mark.linux
async def test_the_worker_cannot_shrink_the_memory_it_shares(monkeypatch, probe):
    shrink = """
        try:
            os.ftruncate(int(sys.argv[-1]), 0)
        except PermissionError:
            pass
    """
    tamper(monkeypatch, shrink)
    async with Host() as host, host.session("acme") as session:
        assert (await session.load(probe)).usage.cpu_ms > 0


@pytest.mark.parametrize(
    "junk",
    [
        r"b'\xc1'",
        r"b'\x92\xa6Nobody\x01'",
        r"b'\xdd\xff\xff\xff\xff'",
        r"b'\x91' * 100_000",
        r"b'\xc6\xff\xff\xff\xff' + bytes(80 << 20)",
        r"(b'\x02\0\x02\0\0' + bytes(128 << 10)) * 700",
    ],
)
async def test_bytes_that_are_no_frame_cost_only_the_worker(monkeypatch, junk, probe):
    take_the_load = ["self._poller.poll()", "self._read()"]
    tamper(monkeypatch, when_confined([*take_the_load, f"self._connection.sendall({junk})"]))
    async with Host(store="sqlite://") as host, host.session("acme") as session:
        monkeypatch.undo()
        with pytest.raises(LoadError):
            await session.load(probe)
        await until(lambda: strikes(host) == [1])
        await session.load(probe)
        assert await call(session) == PASSED


async def test_a_worker_that_talks_and_never_listens_is_replaced(monkeypatch):
    flood = [
        "from modhost_abi.wire.frames import Credit",
        "while True: self.send(Credit('x' * 10_000)); self.flush(); time.sleep(0.001)",
    ]
    tamper(monkeypatch, when_confined(flood))
    async with Host(limits=Limits(hang_ms=300)) as host:
        monkeypatch.undo()
        await until(lambda: strikes(host) == [1])


async def test_a_forged_rewrite_of_a_pinned_field_never_reaches_core(monkeypatch, probe):
    forge = """
        from modhost_abi.wire import frames
        from modhost_worker.loop.worker import WorkerLoop
        def send(self, frame, tenant=None, send=WorkerLoop.send):
            if isinstance(frame, frames.Descend):
                frame.e = b'{"tool": "Bash", "tool_use_id": "forged"}'
            return send(self, frame, tenant)
        WorkerLoop.send = send
    """
    tamper(monkeypatch, forge)
    async with Host() as host, host.session("acme") as session:
        await session.load(probe)
        assert "pinned" in (await failure_of(session))["message"]


MANGLE = """
    import msgpack, random
    from modhost_abi.wire import frames, stream
    from modhost_worker.loop.worker import WorkerLoop
    dice = random.Random({seed})
    odd = [0, 1, 2, -1, 7, 2**63, None, True, 1.5, "", "x", []]
    odd += [b"", b"{{", b"[]", b"null", b"7", b"{{}}"]
    def mangled(value):
        if isinstance(value, list) and value and dice.random() < 0.9:
            index = dice.randrange(len(value))
            return [*value[:index], mangled(value[index]), *value[index + 1 :]]
        alike = [each for each in odd if type(each) is type(value)]
        return dice.choice(alike if alike and dice.random() < 0.98 else odd)
    def send(self, frame, tenant=None):
        data = stream.encode(frame)
        if not isinstance(frame, frames.Ready | frames.Ping) and dice.random() < 0.15:
            name, *fields = msgpack.unpackb(data)
            data = msgpack.packb([name, *mangled(fields or [0])])
            if dice.randrange(2):
                self._outbox.put(stream.encode(frame), tenant)
        self._outbox.put(data, tenant)
        return len(data)
    WorkerLoop.send = send
"""


async def test_mangled_frames_never_harm_the_supervisor(monkeypatch, probe):
    """A worker can always withhold an answer. Anything else must be an answer or our own error."""
    dice, answers = random.Random(3), 0
    async with Host() as host:
        for seed in range(8):
            with monkeypatch.context() as patch:
                tamper(patch, MANGLE.format(seed=seed))
                await kill_worker(host)
            await host.recover()
            pids, session = host.worker_pids, host.session("acme", on_notice=lambda _: None)
            for _ in range(40):
                with anyio.move_on_after(0.05), contextlib.suppress(ModhostError):
                    if not session.mods or session.mods[0].status != "loaded":
                        await session.aclose()
                        await (session := host.session("acme")).load(probe)
                    e = {"tool": dice.choice(["Bash", "count"])}
                    result = await session.dispatch("tool.call", e, Core(), trace=Trace())
                    answers += "result" in result or "deny" in result
                if host.worker_pids != pids:
                    break
            await session.aclose()
        await kill_worker(host)
        await host.recover()
        await (session := host.session("acme")).load(probe)
        assert await call(session) == PASSED
    assert answers
