"""Times a mod's one hook with no host: `bare.py ENTRY`, given [e, answer, seconds] on stdin."""

import asyncio
import json
import runpy
import sys
from pathlib import Path
from time import perf_counter


async def main(entry: str) -> None:
    e, answer, seconds = json.load(sys.stdin)
    hooks, calls = [], []

    async def next(e):
        return answer

    sys.path[0] = str(Path(entry).parents[1] / "vendor")
    start = perf_counter()
    runpy.run_path(entry)["register"](lambda *_: hooks.append)
    load = perf_counter() - start
    await hooks[0](None, e, next)
    while sum(calls) < seconds and len(calls) < 2_000:
        start = perf_counter()
        await hooks[0](None, e, next)
        calls.append(perf_counter() - start)
    json.dump({"load": [load], "calls": calls}, sys.stdout)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
