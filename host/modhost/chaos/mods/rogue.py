"""A guard that misbehaves in the way that a tool call names."""

import asyncio
import contextlib
import os
import re


def descend(depth):
    return descend(depth + 1) + 1


def register(on):
    @on("tool.call", {"tool": "loop"})
    async def loop(api, e, next):
        while True:
            pass

    @on("tool.call", {"tool": "regex"})
    async def regex(api, e, next):
        return {"result": bool(re.match(r"(a+)+$", "a" * 64 + "!"))}

    @on("tool.call", {"tool": "memory"})
    async def memory(api, e, next):
        hoard = []
        while True:
            hoard.append(bytearray(1 << 20))

    @on("tool.call", {"tool": "recursion"})
    async def recursion(api, e, next):
        return {"result": descend(0)}

    @on("tool.call", {"tool": "trap"})
    async def trap(api, e, next):
        os.abort()

    @on("tool.call", {"tool": "junk"})
    async def junk(api, e, next):
        return ["not", "a", "result"]

    @on("tool.call", {"tool": "call-flood"})
    async def call_flood(api, e, next):
        while True:
            with contextlib.suppress(Exception):
                await asyncio.gather(*[api.session.id() for _ in range(100)])

    @on("tool.call", {"tool": "log-flood"})
    async def log_flood(api, e, next):
        while True:
            print("noise " * 100)
            await asyncio.sleep(0.0001)
