"""Drives a real Python sandbox with steps, in place of the host."""

import functools
import json
import textwrap
import time

import msgspec

from modhost_abi.limits import Limits
from modhost_abi.values import encode
from modhost_abi.wire import guest, kinds
from modhost_abi.wire.scan import Scan
from modhost_worker.python import PythonRuntime
from modhost_worker.wasm.engine import new_engine

EVENT = {"tool": "Bash", "command": "ls", "tags": [{"a": [1]}]}


@functools.cache
def runtime():
    return PythonRuntime(new_engine(), Limits())


class Mod:
    def __init__(self, source, files=None, entry="mod.py", **program):
        files = {entry: source, **(files or {})}
        files = {path: textwrap.dedent(text) for path, text in files.items()}
        self.program = {"name": "demo", "root": "/demo", "entry": entry, "files": files, **program}
        self.sandbox = runtime().sandbox()

    def step(self, kind, run, *fields, spent_us=0):
        fields = [f if isinstance(f, int | bytes) else encode(f) for f in fields]
        reply = self.sandbox.begin((kind, run, time.monotonic_ns() // 1000, spent_us, *fields))
        while reply is None:
            reply = self.sandbox.resume()
        if reply == guest.PASSED:
            return "passed"
        guest.JSON.messages(reply)
        return json.loads(reply)

    def scan(self):
        [[_, _, found]] = self.step(kinds.SCAN, 1, self.program)
        return msgspec.convert(found, Scan)

    def load(self):
        reply = self.step(kinds.LOAD, 1, self.program)
        assert reply[-1][:2] == ["return", 1], reply
        return self

    def start(self, e=EVENT, *, run=2, hook=0, mode=kinds.RUN, event="tool.call", **context):
        origin = {"plugin": "engine", "tier": "core"}
        context = {"event": event, "origin": origin, "budgetMs": 1000, **context}
        return self.step(kinds.START, run, hook, mode, context, e)

    def resolve(self, id, value=b"", run=2):
        return self.step(kinds.RESOLVE, run, id, value, b"")

    def reject(self, id, name="HooksError", run=2):
        return self.step(kinds.REJECT, run, id, {"name": name, "message": "no"}, b"")


def hook_source(body, event="tool.call", head=""):
    """A mod with one hook. With no `head`, the body begins on line 5."""
    body = textwrap.indent(textwrap.dedent(body).strip(), " " * 8)
    top = f"import asyncio, copy, json, re\n{textwrap.dedent(head)}"
    return (
        f"{top}def register(on):\n    @on({event!r})\n    async def hook(api, e, next):\n{body}\n"
    )
