"""The tests' mods on real libraries, beside the same hook called directly in CPython or Node."""

import asyncio
import functools
import inspect
import itertools
import json
import shutil
import sys
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

from tests.support import libraries

from benchmarks import work
from benchmarks.harness import Bench, progress
from benchmarks.wide import Series, timed
from benchmarks.work import Json
from modhost import Host

_HERE = Path(__file__).parent


def _text(kilobytes: float) -> str:
    """Source code, with the words and the odd wide character that a real result has."""
    page = inspect.getsource(urllib.request) + "→\n"
    size = int(kilobytes * 1_000)
    return (page * (size // len(page) + 1))[-size:]


def _note(kilobytes: float) -> str:
    """With numbers, none of them a phone's."""
    line = "line 1234: the user said value = 42, and moved on to /usr/lib/x →\n"
    return line * max(1, int(kilobytes * 1_000) // len(line))


def _query(columns: float) -> str:
    return f"select {', '.join(f'a{n} + 1' for n in range(int(columns)))} from t where b > 2"


# By mod: its title, the unit and the sizes of its input, and its event at a size.
_MODS: dict[str, tuple[str, str, tuple[float, ...], Callable[[float], Json]]] = {
    "sql": ("sqlglot", "columns", (3, 300), lambda n: {"tool": "Query", "sql": _query(n)}),
    "policy": ("PyYAML", "call", (1,), lambda _: {"tool": "Bash", "command": "ls"}),
    "notes": ("jinja2", "paths", (2, 2_000), lambda n: {"tool": "Write", "paths": ["a"] * int(n)}),
    "schema": ("jsonschema", "call", (1,), lambda _: {"tool": "Pay", "amount": 5}),
    "phones": ("phonenumbers", "KB", (0.1, 10), lambda n: {"tool": "Send", "text": _note(n)}),
    "hours-py": ("zoneinfo", "call", (1,), lambda _: {"tool": "Deploy"}),
    "hours-ts": ("Intl time zones", "call", (1,), lambda _: {"tool": "Deploy"}),
    "scrubber": ("a JavaScript redactor", "KB", (1, 100, 1_000), lambda _: {"tool": "Read"}),
}


@functools.cache
def _built(name: str, scratch: Path) -> Path:
    return libraries.build(name, scratch)


def _case(name: str, size: float) -> tuple[Json, Json]:
    """The event, and what its tool answers."""
    return _MODS[name][3](size), {"result": _text(size) if name == "scrubber" else "ok"}


async def _sandboxed(name: str, bench: Bench, size: float) -> list[float]:
    e, answer = _case(name, size)

    async def core(e: Json) -> Json:
        return answer

    def check(_: Json, result: Json) -> None:
        work.expect(result.get("failure"), None)

    async with Host() as host, host.session("acme") as session:
        await session.load(_built(name, bench.folder))
        call = partial(session.dispatch, "tool.call", core=core)
        return await timed(bench, call, itertools.repeat(e), check)


async def _first_call(name: str, bench: Bench, size: float) -> list[float]:
    """In a new session, which has yet to do whatever a library leaves until it is first used."""
    (e, answer), samples = _case(name, size), []
    async with Host() as host:
        for _ in range(3 if bench.quick else 9):
            async with host.session("acme") as session:
                await session.load(_built(name, bench.folder))
                start = perf_counter()
                await session.dispatch("tool.call", e, core=lambda _: answer)
                samples.append(perf_counter() - start)
    return samples[2:]


async def _first_load(name: str, bench: Bench, _: float) -> list[float]:
    async with Host() as host, host.session("acme") as session:
        folder, start = _built(name, bench.folder), perf_counter()
        await session.load(folder)
        return [perf_counter() - start]


async def _native(name: str, part: str, bench: Bench, size: float) -> list[float]:
    [entry] = _built(name, bench.folder).glob("hooks/register.*")
    command = [sys.executable, "-B", _HERE / "bare.py", entry]
    if entry.suffix != ".py":
        command = ["node", _HERE / "bare.mjs", shutil.copy(entry, bench.folder / f"{name}.mjs")]
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    output, _ = await child.communicate(
        json.dumps([*_case(name, size), bench.seconds * 3]).encode()
    )
    samples: list[float] = json.loads(output)[part]
    return samples


def mods() -> Iterator[Series]:
    for name, (title, unit, sizes, _) in _MODS.items():
        is_python = (libraries.MODS / name / "hooks/register.py").exists()
        if lack := libraries.missing(name) or (
            not is_python and not shutil.which("node") and "Node"
        ):
            progress(f"Skipping {title}: it needs {lack}.")
            continue
        native = "native CPython" if is_python else "Node"
        yield Series(f"{title} in a mod", unit, sizes, partial(_sandboxed, name))
        yield Series(f"{title} in {native}", unit, sizes, partial(_native, name, "calls"))
        yield Series(f"{title}, first call", unit, sizes[:1], partial(_first_call, name))
        yield Series(f"{title}, first load of a mod", "load", (1,), partial(_first_load, name))
        yield Series(f"{title}, import in {native}", "load", (1,), partial(_native, name, "load"))
