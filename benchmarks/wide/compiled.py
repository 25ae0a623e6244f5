"""The tests' guards in Rust, Go and C, beside the same check in native CPython."""

import functools
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

from tests.support.cc import WITH_LIBC, compile_c
from tests.support.toolchains import GUARDS, Project, missing

from benchmarks import work
from benchmarks.harness import Bench, progress
from benchmarks.wide import EVENT_KB, Series, timed
from benchmarks.work import Json
from modhost import Host

_NATIVE = "native CPython"
_LANGUAGES = {"Rust": "rust", "Go": "go", "C": "c"}


def _native_guard(on):
    @on("tool.call", {"tool": "Bash"})
    async def guard(api, e, next):
        if "sudo" in e["command"]:
            return {"deny": "Run it without sudo."}
        if not e["command"].startswith("cat "):
            return await next(e)
        result = await next(e)
        lines = result["result"].count("\n")
        return {**result, "context": [f"{lines} lines"]}


@functools.cache
def _built(name: str, scratch: Path) -> Path:
    (folder := scratch / _LANGUAGES[name]).mkdir()
    if name == "C":
        return compile_c(GUARDS / "guard.c", folder / "guard.wasm", WITH_LIBC)
    return Project(_LANGUAGES[name], folder).build_guard()


async def _call(name: str, command: str, bench: Bench, kilobytes: float) -> list[float]:
    lines = int(kilobytes * 10)
    printed = {"result": ("x" * 99 + "\n") * lines}
    expected = printed | {"context": [f"{lines} lines"]} if command == "cat" else printed

    async def core(e: Json) -> Json:
        return printed

    events = ({"tool": "Bash", "command": f"{command} notes-{n}"} for n in itertools.count())
    async with Host() as host, host.session("acme") as session:
        await session.load(_native_guard if name == _NATIVE else _built(name, bench.folder))
        call = partial(session.dispatch, "tool.call", core=core)
        work.expect("deny" in await call({"tool": "Bash", "command": "sudo ls"}), True)
        return await timed(bench, call, events, lambda _, answer: work.expect(answer, expected))


async def _load(name: str, bench: Bench, sessions: float) -> list[float]:
    """The first session compiles the module."""
    source = _built(name, bench.folder)
    async with Host() as host:
        start = perf_counter()
        for _ in range(int(sessions)):
            async with host.session("acme") as session:
                await session.load(source)
                e = {"tool": "Bash", "command": "sudo ls"}
                work.expect("deny" in await session.dispatch("tool.call", e, core=work.core), True)
        return [perf_counter() - start]


def guards() -> Iterator[Series]:
    for name in (_NATIVE, *_LANGUAGES):
        if lack := missing(_LANGUAGES.get(name)):
            progress(f"Skipping the guard in {name}: it needs {lack}.")
            continue
        yield Series(f"a guard in {name} passes", "KB", (0.3,), partial(_call, name, "ls"))
        yield Series(
            f"a guard in {name} reads a result", "KB", EVENT_KB, partial(_call, name, "cat")
        )
        if name != _NATIVE:
            yield Series(
                f"a guard in {name} loads and answers", "sessions", (1, 20), partial(_load, name)
            )
