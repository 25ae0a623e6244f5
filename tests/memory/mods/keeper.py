"""Keeps many kinds of state, changes it as each call says, and answers with a digest of it all."""

import asyncio
import hashlib
import random
import re

TABLE = {number: str(number) * 3 for number in range(300)}
dice = random.Random(7)
blobs = []
notes = []


def counting():
    number = 0
    while True:
        number += 1
        yield number


counter = counting()


def register(on, options):
    seen = set()

    @on("session.start")
    async def start(api, e, next):
        notes.append([await api.command.register({"name": "keep", "description": "."}), dict(e)])
        blobs.append(dice.randbytes(5000))
        return await next(e)

    @on("tool.call")
    async def keep(api, e, next):
        n = e["n"]
        match e["tool"]:
            case "grow":
                blobs.append(dice.randbytes(n) * 64)
            case "shrink":
                del blobs[: n % 3]
            case "edit":
                TABLE[n % 400] = TABLE.pop(n % 300, "gone") + "!"
                seen.add(n)
            case "match":
                notes.append(re.sub(f"[0-{n % 10}]", "x", TABLE.get(n % 300, "")))
            case "count":
                notes.append(counter.__next__())
            case "sleep":
                await asyncio.sleep(0.003)
                notes.append(dice.random())
            case "wait":
                mine = [n, len(notes)]
                notes.append([await api.test.wait({}), mine])
        digest = hashlib.md5(repr((TABLE, notes, sorted(seen))).encode())
        for blob in blobs:
            digest.update(blob)
        return {"result": digest.hexdigest()}
