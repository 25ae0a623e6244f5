"""A process for each hook and call. It is `sh`, which starts far sooner than Python or Node.

A script gets the event as its argument, and prints `get`, `next` or its answer.
"""

import asyncio
import os
from asyncio.subprocess import PIPE
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import orjson

from benchmarks.peers import save
from benchmarks.work import SECRET, Hook, Json, core, store_get

_SCRIPT = r"""deny() {{ printf '{{"deny":"%s"}}\n' "$1"; exit; }}
{setting}
case $1 in *'"command":"'"$forbidden"*) deny "$forbidden";; esac
echo next; read -r result
{checking}
printf '%s\n' "$result"
"""


class Chain:
    def __init__(self) -> None:
        self._scripts: list[Path] = []

    async def load(self, path: Path) -> None:
        self._scripts.append(path)

    async def call(self, e: Json) -> Any:
        return orjson.loads(await self._enter(0, orjson.dumps(e)))

    async def _enter(self, depth: int, e: bytes) -> bytes:
        if depth == len(self._scripts):
            return orjson.dumps(await core(orjson.loads(e))) + b"\n"
        child = await asyncio.create_subprocess_exec(
            "/bin/sh", self._scripts[depth], e, stdin=PIPE, stdout=PIPE, env={}
        )
        assert child.stdin and child.stdout
        while (line := await child.stdout.readline()) in (b"get\n", b"next\n"):
            if line == b"next\n":
                child.stdin.write(await self._enter(depth + 1, e))
            else:
                child.stdin.write(f"{await store_get('forbidden')}\n".encode())
        await child.wait()
        return line


class Process:
    overlaps = False  # It could, but a pool bounds how many processes there are.

    def version(self) -> str:
        return os.path.realpath("/bin/sh")

    def write(self, hook: Hook, stem: Path) -> Path:
        setting, checking = f"forbidden='{hook.forbidden}'", ""
        if hook.style == "store":
            setting = "echo get; read -r forbidden"
        elif hook.style == "result":
            checking = f"case $result in *'{SECRET}'*) deny secret;; esac"
        return save(stem, ".sh", _SCRIPT.format(setting=setting, checking=checking))

    def chain(self) -> nullcontext[Chain]:
        return nullcontext(Chain())


def start() -> nullcontext[Process]:
    return nullcontext(Process())
