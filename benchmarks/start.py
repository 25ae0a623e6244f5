"""`python -m benchmarks.start`: from a new process to its first answer, beside release 0.1.0."""

import asyncio
import sys
from dataclasses import asdict
from pathlib import Path
from time import perf_counter

import click

from benchmarks import harness, release, work
from benchmarks.harness import Bench, Sampler
from modhost._cli.timing import Summary, duration

_ASYNC = """
import asyncio, sys
from modhost import {names}

async def main():
    async with Host() as host, host.session("acme") as session:
        await session.load(sys.argv[1])
        print(await session.call_tool("Bash", {{}}, lambda _: "ran"), flush=True)

asyncio.run(main())
"""
_BLOCKING = """
import sys
from modhost.blocking import Host

with Host() as host, host.session("acme") as session:
    session.load(sys.argv[1])
    print(session.call_tool("Bash", {}, lambda _: "ran"), flush=True)
"""
_MODS = {
    "guard.py": """
def register(on):
    @on("tool.call")
    async def guard(api, e, next):
        return {"deny": "no"}
""",
    "guard.ts": 'export function register(on: any) { on("tool.call", () => ({ deny: "no" })) }',
}
ROWS = {
    "A Python mod": (_ASYNC.format(names="Host"), "guard.py"),
    "A TypeScript mod": (_ASYNC.format(names="Host"), "guard.ts"),
    "A Python mod, importing `Session` too": (_ASYNC.format(names="Host, Session"), "guard.py"),
    "A Python mod, from the blocking API": (_BLOCKING, "guard.py"),
}


def _starts(python: str, program: str, mod: Path, home: Path) -> Sampler:
    async def sample() -> list[float]:
        began = perf_counter()
        child = await asyncio.create_subprocess_exec(
            *("env", f"MODHOST_HOME={home}", python, "-c", program, mod),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        assert child.stdout
        answer, seconds = await child.stdout.readline(), perf_counter() - began
        await child.communicate()
        work.expect((answer, child.returncode), (b"{'deny': 'no'}\n", 0))
        return [seconds]

    return sample


async def _measure(bench: Bench, program: str, name: str) -> dict[str, Summary]:
    (mod := bench.folder / name).write_text(_MODS[name])
    pythons = {"modhost": sys.executable, release.VERSION: release.install(bench)}
    # Each has a store of its own, since the release cannot open today's.
    return await bench.interleave(
        {
            who: _starts(python, program, mod, bench.folder / f"home-{who}")
            for who, python in pythons.items()
        }
    )


@click.command()
@harness.quick_option
@harness.out_option
def main(quick: bool, out: Path | None) -> None:
    """Time a warm start: the runtimes are cached, and Python's bytecode too."""
    lines, data = [], {}
    with harness.scratch(quick) as bench:
        for title, (program, mod) in ROWS.items():
            harness.progress(title)
            found = asyncio.run(_measure(bench, program, mod))
            ours, theirs = found["modhost"].median, found[release.VERSION].median
            lines.append([title, duration(ours), duration(theirs), f"{theirs / ours:.2f}x"])
            data[title] = {who: asdict(summary) for who, summary in found.items()}
    text = harness.table(["Start", "modhost", release.VERSION, "Ratio"], lines)
    harness.publish("start", text, data, out, quick)


if __name__ == "__main__":
    main()
