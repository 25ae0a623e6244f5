"""Compiled mods get a WASI that reaches nothing but their log, the clocks and random bytes."""

import re
import time
from pathlib import Path

import pytest
import wasmtime
import ziglang

from modhost import Limits, LoadError
from support.cc import ABI, WITH_LIBC, compile_c

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def libc(tmp_path_factory):
    """It imports every function that libc's own header for WASI declares."""
    header = next(Path(ziglang.__file__).parent.glob("lib/libc/include/*wasi*/wasi/api.h"))
    text = "".join(path.read_text() for path in header.parent.glob("*.h"))
    names = set(re.findall(r"^(?:__wasi_errno_t|_Noreturn void) (__wasi_\w+)\(", text, re.M))
    assert len(names) >= 45
    table = f"__attribute__((used, retain)) void *all[] = {{{', '.join(sorted(names))}}};"
    source = Path(__file__).with_name("libc.c").read_text() + table
    out = compile_c(source, tmp_path_factory.mktemp("libc") / "libc.wasm", WITH_LIBC)
    assert b"sock_shutdown" in out.read_bytes()
    return out


@pytest.fixture
async def mod(session, libc):
    return await session.load(libc)


async def test_both_streams_reach_the_log(mod, call, output):
    assert "result" in await call("print", text="café\r\n\nunfinished", times=1)
    assert "result" in await call("print", text="oops\n", times=1, stderr=True)
    assert output() == [
        *(("info", line) for line in ("loading", "café", "", "unfinished")),
        ("warning", "oops"),
    ]


@pytest.mark.parametrize(
    ("text", "times"),
    [("\n", 5000), ("x" * 99 + "\n", 5000), ("x" * 10**6, 9)],
    ids=["empty lines", "long lines", "large writes"],
)
async def test_a_flood_is_cut_and_counted(mod, call, output, text, times):
    assert "result" in await call("print", text=text, times=times)
    _, *lines, last = (line for _, line in output())
    assert len(lines) <= 500
    dropped = int(last.removesuffix(" more bytes of output were dropped").replace(",", ""))
    assert 0 < len(text) * times - dropped <= 24_000


async def test_nothing_of_the_host_is_visible(mod, call):
    seen = {"files": 0, "arguments": 0, "variables": False, "stdin": -1}
    assert await call("look") == {"result": seen}


async def test_a_sleep_moves_only_that_mods_monotonic_clock(host, mod, call, libc):
    year = 365 * 86_400
    slept, monotonic, wall = (await call("sleep", seconds=year))["result"]
    assert slept >= year
    assert wall <= time.time()
    async with host.session("acme") as other:
        await other.load(libc)
        result = await other.dispatch("tool.call", {"tool": "sleep", "seconds": 0}, core=dict)
    assert result["result"][1] < monotonic - year / 2


async def test_a_failed_assertion_keeps_its_message_from_all_but_the_model(mod, call, output):
    result = await call("print", text="noise\n", times=5000, stderr=True, fail=True)
    assert re.search(
        r"noise.* \.\.\. .*Assertion failed: !mh_as_bool", result["failure"]["message"]
    )
    assert "Assertion" not in result["deny"]
    assert ("warning", "noise") in output()
    assert mod.status == "crashed"


async def test_an_exit_is_a_crash(mod, call, output):
    assert (await call("exit"))["failure"]["message"] == "it exited with status 3"
    assert output()[-1] == ("info", "bye")


async def test_running_out_of_memory_names_the_limit(mod, call):
    assert "Limits.memory_bytes" in (await call("hoard", text="x" * 10**6))["failure"]["message"]


async def test_the_header_and_libc_share_a_heap_that_holds_a_full_event(mod, call):
    for size in (10, 1 << 20, 5 << 20, Limits().message_bytes - 1000):
        e = (await call("rewrite", text="x" * size))["result"]
        assert (e["text"] == "x" * size, e["note"]) == (True, "from malloc")


@pytest.fixture
def load_wat(session, tmp_path):
    """The specification's smallest mod, with imports and more functions."""
    [smallest] = re.findall(r"```wat\n(.*?)```", (ABI / "README.md").read_text(), re.DOTALL)

    def load(name, signature, functions):
        wanted = f'(import "wasi_snapshot_preview1" "{name}" (func $wasi {signature}))'
        text = smallest.replace("(module", f"(module {wanted} {functions}")
        (tmp_path / "mod.wasm").write_bytes(wasmtime.wat2wasm(text))
        return session.load(tmp_path / "mod.wasm")

    return load


async def test_calls_that_cannot_be_preempted_are_a_trap(load_wat):
    once = "(drop (call $wasi))"
    with pytest.raises(LoadError, match="WASI calls in a row"):
        await load_wat(
            "sched_yield", "(result i32)", f'(func (export "_initialize") {once * 5000})'
        )
    again = "(br_if 0 (i32.ne (local.tee 0 (i32.add (local.get 0) (i32.const 1))) (i32.const 20)))"
    looping = f'(func (export "_initialize") (local i32) (loop {once * 500} {again}))'
    assert (await load_wat("sched_yield", "(result i32)", looping)).status == "loaded"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("fd_write", (1, -4, 1, 0)),
        ("fd_write", (1, 1024, -1, 0)),
        ("fd_read", (0, 0, 0, -1)),
        ("poll_oneoff", (0, -8, 1, 0)),
    ],
)
async def test_a_wild_pointer_is_a_trap(load_wat, name, arguments):
    given = " ".join(f"(i32.const {each})" for each in arguments)
    functions = rf"""(data (i32.const 1024) "\00\00\00\00\ff\ff\ff\ff")
        (func (export "_initialize") (drop (call $wasi {given})))"""
    with pytest.raises(LoadError, match="outside its memory"):
        await load_wat(name, "(param i32 i32 i32 i32) (result i32)", functions)


async def test_a_program_is_told_how_to_become_a_library(load_wat):
    with pytest.raises(LoadError, match="-buildmode=c-shared"):
        await load_wat("proc_exit", "(param i32)", '(func (export "_start"))')
