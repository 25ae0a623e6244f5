"""Release 0.1.0 as a contestant, beside the working tree.

Two versions cannot share a process, so each runs the same function of a benchmark in a child of
its own, and takes a round of samples whenever it is asked. That function, and all that it imports,
may use only what both versions have.
"""

import asyncio
import json
import os
import subprocess
import sys
import tarfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from benchmarks import harness, work
from benchmarks.harness import ROOT, Bench, Sampler

VERSION, COMMIT = "0.1.0", "a9ba244"
_LINE_BYTES = 64 << 20

# Called with a `Bench` and arguments that JSON can hold. Its block is the life of the sampler.
Setup = Callable[..., AbstractAsyncContextManager[Sampler]]


def install(bench: Bench) -> str:
    """Install the release with the libraries that it locked, and return its interpreter.

    Raises FileNotFoundError without git, uv or the repository's history."""
    folder = bench.folder / VERSION
    if not (python := folder / ".venv/bin/python").exists():
        harness.progress(f"Installing release {VERSION}")
        archive = folder.with_name("release.tar")
        _run(["git", "archive", "--output", archive, COMMIT], ROOT)
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
        _run(["uv", "sync", "--frozen", "--no-dev", "--python", sys.executable], folder)
        compiler = f"ziglang=={metadata.version('ziglang')}"  # For the rows with compiled mods.
        _run(["uv", "pip", "install", "--python", python, compiler], folder)
        _run([python.with_name("modhost"), "prepare"], folder)
    return str(python)


def _run(command: list[Any], folder: Path) -> None:
    # Either variable would have uv install the release over the working tree.
    hidden = "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"
    env = {name: value for name, value in os.environ.items() if name not in hidden}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise FileNotFoundError(f"{command[0]} {command[1]} failed: {done.stderr.strip()[-300:]}")


@asynccontextmanager
async def in_child(
    python: str, bench: Bench, setup: Setup, *arguments: object
) -> AsyncIterator[Sampler]:
    """Run `setup` under `python`: what `install` gave, or `sys.executable` for the working tree."""
    spec = sys.modules[setup.__module__].__spec__  # Has the real name, also of `__main__`.
    assert spec is not None
    order = json.dumps([spec.name, setup.__name__, bench.quick, arguments])
    child = await asyncio.create_subprocess_exec(
        *(python, "-m", "benchmarks.release", order),
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        limit=_LINE_BYTES,
    )
    orders, answers = child.stdin, child.stdout
    assert orders and answers

    async def answer() -> list[float]:
        if not (line := await answers.readline()):
            raise work.WrongAnswer(f"{setup.__name__} failed under {python}")
        samples: list[float] = json.loads(line)
        return samples

    async def sample() -> list[float]:
        orders.write(b"\n")
        return await answer()

    try:
        await answer()  # It is set up, and will not disturb another contestant's turn.
        yield sample
    finally:
        orders.close()
        await child.wait()


async def _serve(module: str, name: str, quick: bool, arguments: list[Any]) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    with harness.scratch(quick) as bench:
        async with getattr(import_module(module), name)(bench, *arguments) as sample:
            print([], file=answers)
            while await asyncio.to_thread(sys.stdin.readline):
                print(json.dumps(await sample()), file=answers)


if __name__ == "__main__":
    asyncio.run(_serve(*json.loads(sys.argv[1])))
