import contextvars
import inspect
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import modhost
from modhost import Grants, LoadError, ModhostError, StartError, blocking

COUNTER = """
calls = 0

def register(on):
    @on("tool.call")
    async def count(api, e, next):
        global calls
        before = calls
        sum(range(2000))
        calls = before + 1
        return await next({**e, "number": before})
"""
RELAY = """
def register(on):
    @on("turn.step")
    async def shout(api, e, next):
        async for chunk in next(e):
            yield {**chunk, "text": chunk["text"].upper()}
"""
FORK = """
import os, sys, threading, warnings
from modhost import ModhostError, blocking
warnings.simplefilter("ignore", DeprecationWarning)

def works(host):
    with host.session("acme") as session:
        session.load(sys.argv[1])
        return session.call_tool("t", {}, lambda arguments: arguments) == {"result": {"number": 0}}

host = blocking.Host().start()
session = host.session("acme")
mod = session.load(sys.argv[1])
if not (child := os.fork()):
    for use in (host.status, mod.reload, lambda: host.session("b"), lambda: session.tools):
        try:
            use()
        except ModhostError as error:
            print("fork()" in str(error))
    session.close()
    host.close()
    with blocking.Host() as own:
        print(works(own))
    sys.exit()
print(os.waitpid(child, 0)[1] == 0, works(host), "wasmtime" not in sys.modules)
"""


@pytest.fixture(scope="module")
def host():
    with blocking.Host(store="sqlite://") as host:
        yield host


@pytest.fixture
def session(host, write):
    with host.session("acme") as session:
        session.load(write("counter.py", COUNTER))
        yield session


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_call_tool_reads_arguments_by_the_schema():
    schema = {"properties": {"force": {"type": "boolean"}}}
    with blocking.Host() as host, host.session("acme") as session:
        answers = [session.call_tool("push", {"force": x}, dict, schema=schema) for x in "y?"]
    assert answers[0] == {"result": {"force": True}}
    assert answers[1] == {"deny": "push was not called: force must be a valid boolean"}


def test_it_has_the_names_of_the_async_api(session):
    def names(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    assert names(blocking.Host()) == names(modhost.Host()) | {"start", "close"}
    assert names(session) == names(modhost.Session) - {"aclose"} | {"close"}
    assert names(blocking.Mod) | set(inspect.get_annotations(blocking.Mod)) == names(modhost.Mod)


def test_eight_threads_each_get_their_own_replies(session):
    def work(thread):
        sent = [{"id": [thread, call]} for call in range(50)]
        got = [session.call_tool("t", each, lambda arguments: arguments)["result"] for each in sent]
        assert [each["id"] for each in got] == [each["id"] for each in sent]
        return [each["number"] for each in got]

    with ThreadPoolExecutor(8) as pool:
        numbers = [number for batch in pool.map(work, range(8)) for number in batch]
    assert sorted(numbers) == list(range(400))


def test_cores_run_in_the_callers_thread_and_context(host):
    variable, database = contextvars.ContextVar("user"), sqlite3.connect(":memory:")

    def check(e):
        variable.set("checked")
        return {"decision": "allow"}

    def core(e):
        return {"result": [variable.get(), database.execute("select 1").fetchone()[0]]}

    with host.session("acme", cores={"tool.check": check}) as session:
        assert session.dispatch("tool.call", {"tool": "t"}, core) == {"result": ["checked", 1]}
    assert variable.get() == "checked"
    database.close()


def test_a_core_may_dispatch_and_raise(session):
    error = KeyError("inner")

    def inner(arguments):
        raise error

    with pytest.raises(KeyError) as raised:
        session.call_tool("outer", {}, lambda _: session.call_tool("inner", {}, inner))
    assert raised.value is error


@pytest.mark.parametrize("slow", ["core", "ask", "on_notice", "provider"])
def test_a_slow_callback_holds_up_nobody_else(host, session, write, slow):
    entered, release = threading.Event(), threading.Event()

    def callback(name):
        def wait(*arguments):
            if name == slow:
                entered.set()
                assert release.wait(20)
            return "Yes"

        return wait

    busy = """
        def register(on):
            @on("tool.call", {"tool": "t"})
            async def hook(api, e, next):
                print("hello")
                await api.ui.ask("Sure?", ["Yes", "No"])
                await api.shop.price({})
                return await next(e)
    """
    callbacks = {name: callback(name) for name in ("ask", "on_notice")}
    provide = {"shop.price": callback("provider")}
    with host.session("slow", provide=provide, **callbacks) as other, ThreadPoolExecutor() as pool:
        other.load(write("busy.py", busy), grants=Grants(calls=["shop.price"]))
        pending = pool.submit(other.call_tool, "t", {}, callback("core"))
        assert entered.wait(20)
        assert session.call_tool("t", {}, lambda _: "quick") == {"result": "quick"}
        release.set()
        assert pending.result() == {"result": "Yes"}


@pytest.mark.parametrize("during", ["hook", "core"])
def test_ctrl_c_cancels_the_dispatch(host, during):
    def interrupt(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def register(on):
        @on("tool.call")
        async def hook(api, e, next):
            if during == "hook":
                interrupt()
                await api.clock.sleep(5000)
            return await next(e)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    ran = []
    with host.session("interrupted") as session:
        session.load(register, name="sleeper")
        with pytest.raises(KeyboardInterrupt):
            session.call_tool("t", {}, interrupt if during == "core" else ran.append)
        signal.signal(signal.SIGINT, previous)
        eventually(lambda: not host.status()["tenants"]["interrupted"]["dispatches"])
    assert ran == []


def test_a_stream_runs_in_the_callers_thread(session, write):
    session.load(write("relay.py", RELAY))
    heard = []

    def core(e, emit):
        for text in "ab":
            emit({"kind": "text", "index": 0, "text": text})
        heard.append(threading.get_ident())
        return {}

    def into(chunk):
        heard.append((chunk["text"], threading.get_ident()))

    session.stream("turn.step", {}, core, into=into)
    here = threading.get_ident()
    assert heard == [("A", here), ("B", here), here]


def test_a_listener_gets_a_blocking_mod_and_no_thread_is_left(write):
    before, changes = set(threading.enumerate()), []
    with blocking.Host(
        on_status=lambda change: changes.append((change.mod, change.mod.name))
    ) as host:
        session = host.session("acme")
        mod = session.load(write("counter.py", COUNTER))
        with pytest.raises(LoadError):
            mod.reload(write("counter.py", "def register(:"))
        assert (session.mods, mod.status, mod.usage.cpu_ms > 0) == ([mod], "loaded", True)
        mod.unload()
    assert changes[-1] == (mod, "counter")
    assert (set(threading.enumerate()) - before, mod.status) == (set(), "unloaded")
    with pytest.raises(ModhostError, match="not running"):
        session.call_tool("t", {}, print)


def test_closing_the_host_wakes_a_waiting_caller():
    entered = threading.Event()

    def register(on):
        @on("tool.call")
        async def hook(api, e, next):
            entered.set()
            await api.clock.sleep(9000)
            return await next(e)

    with ThreadPoolExecutor() as pool, blocking.Host() as host:
        session = host.session("acme")
        session.load(register, name="sleeper")
        pending = pool.submit(session.call_tool, "t", {}, lambda _: "ran")
        assert entered.wait(20)
    assert isinstance(pending.exception(), ModhostError) or "deny" in pending.result()


def test_a_host_that_cannot_start_leaves_no_thread(write):
    before = set(threading.enumerate())
    with pytest.raises(StartError):
        blocking.Host(store=write("file", "") / "store.db").start()
    assert set(threading.enumerate()) <= before


def test_after_fork_the_old_host_raises_and_a_new_one_works(write):
    program = [sys.executable, "-c", FORK, write("counter.py", COUNTER)]
    done = subprocess.run(program, capture_output=True, text=True, timeout=100)
    assert [word for word in done.stdout.split() if word in ("True", "False")] == ["True"] * 8
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)
