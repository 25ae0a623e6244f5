"""Records each action before it happens, and then how it ended.

It is a guard, so an action that cannot be recorded does not happen.
"""

import json

from ring import Ring

SUBJECTS = {"tool.call": "tool", "command.run": "command", "plugin.register": "name"}
REFUSALS = ("deny", "drop", "refuse")
NAME_BYTES = 128
CONTENT_BYTES = 400


def register(on, options):
    # An entry with contents is about three times as large.
    ring = Ring(options["entries"], options["shared"] // (3 if options["contents"] else 1))

    @on("session.start")
    async def start(api, e, next):
        await ring.open(api)
        return await next(e)

    @on("session.end")
    async def end(api, e, next):
        try:
            return await next(e)  # What other mods do as they end is still recorded.
        finally:
            await ring.close(api)

    @on("tool.call")
    @on("prompt.submit")
    @on("command.run")
    @on("plugin.register")
    @on("fs.write")
    @on("http.fetch")
    @on("process.run")
    @on("process.spawn")
    @on("model.*")
    async def record(api, e, next):
        entry = {"at": await api.clock.now(), **describe(next.event, next.origin.plugin, e)}
        if options["contents"]:
            entry["content"] = cut(json.dumps(e), CONTENT_BYTES)
        entry = await ring.append(api, {**entry, "outcome": "started"})
        outcome = "failed"
        try:
            result = await next(e)
            outcome = "refused" if any(field in result for field in REFUSALS) else "done"
            return result
        finally:
            await ring.amend(api, {**entry, "outcome": outcome})


def describe(event, origin, e):
    facts = {"event": event, "by": cut(origin, NAME_BYTES)}
    if event in SUBJECTS:
        facts["subject"] = cut(e.get(SUBJECTS[event], ""), NAME_BYTES)
    return facts


def cut(text, size):
    return text.encode()[:size].decode(errors="ignore")
