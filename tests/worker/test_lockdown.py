import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.linux

# Each attempt is aimed at a file or a process that the test made.
PRELUDE = """
import ctypes, json, os, resource, select, socket, subprocess, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from modhost_worker.wasm import bindings
from modhost_worker.wasm import engine
from modhost_worker import system
from modhost_worker.system import seccomp

path, neighbour = sys.argv[1], int(sys.argv[2])
libc = ctypes.CDLL(None, use_errno=True)

def stat_with_empty_path_flag(path):
    if libc.fstatat(0, path.encode(), ctypes.create_string_buffer(256), 0x1000):
        raise OSError(ctypes.get_errno(), "fstatat")

def refused(attempt):
    try:
        attempt()
    except PermissionError:
        return True
    return False
"""


@pytest.fixture
def run(tmp_path):
    (file := tmp_path / "secret").write_text("secret")

    def run(script):
        command = [sys.executable, "-c", PRELUDE + script, file, str(neighbour.pid)]
        done = subprocess.run(command, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert file.read_text() == "secret"
        return json.loads(done.stdout)

    waiting = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE) as neighbour:
        yield run


def test_a_confined_process_has_no_files_sockets_or_processes(run):
    walls, allowed = run("""
older = ThreadPoolExecutor(1)
older.submit(int).result()
walls = system.confine()
attempts = {
    "read": lambda: open(path),
    "create": lambda: open(path + "2", "w"),
    "remove": lambda: os.unlink(path),
    "list": lambda: os.listdir(os.path.dirname(path)),
    "stat": lambda: os.stat(path),
    "stat by descriptor": lambda: stat_with_empty_path_flag(path),
    "socket": socket.socket,
    "unix socket": lambda: socket.socket(socket.AF_UNIX),
    "fork": lambda: os.fork() or os._exit(0),
    "spawn": lambda: os.posix_spawn(sys.executable, ["python", "-V"], {}),
    "exec": lambda: os.execv(sys.executable, ["python", "-V"]),
    "signal": lambda: os.kill(neighbour, 0),
    "limits": lambda: resource.prlimit(neighbour, resource.RLIMIT_CORE),
}
print(json.dumps([walls, [
    name for name, attempt in attempts.items()
    if not (refused(attempt) and older.submit(refused, attempt).result())
]]))
""")
    assert walls["seccomp"] == "applied"
    assert allowed == []


def test_landlock_stands_without_seccomp(run):
    walls, refused = run("""
seccomp.LIBRARY = "absent"
print(json.dumps([system.confine(), refused(lambda: open(path))]))
""")
    assert "libseccomp" in walls["seccomp"]
    if "does not offer" in walls["landlock"]:
        pytest.skip(walls["landlock"])
    assert (walls["landlock"], refused) == ("applied", True)


def test_a_confined_process_can_still_do_a_workers_job(run):
    trap, received = run("""
import wasmtime
from modhost_abi.limits import Limits
ours, theirs = socket.socketpair()
wasm = engine.new_engine()
system.confine()
bindings.self_test(wasm)
code = wasmtime.Module(wasm, '''(module (memory 1) (data (i32.const 0) "x")
    (func (export "f") (drop (i32.load (i32.const 0x100000)))))''').serialize()
store = engine.new_store(wasm, Limits())
module = wasmtime.Module.deserialize(wasm, code)
exports = bindings.instantiate(store, wasmtime.Linker(wasm), module).exports(store)
try:
    bindings.CoreCall(store, exports["f"]).run()
except Exception as error:
    trap = str(error)
threading.Thread(target=theirs.send, args=[b"hi"]).start()
ours.setblocking(False)
(poller := select.epoll()).register(ours, select.EPOLLIN)
poller.poll(), select.select([ours], [], []), time.sleep(0.001), os.sched_yield()
time.thread_time(), os.urandom(8), print("still here", file=sys.stderr)
print(json.dumps([trap, ours.recv(2).decode()]))
""")
    assert (trap, received) == ("wasm trap: out of bounds memory access", "hi")
