"""Records each action before it happens, and then how it ended.

It is a guard, so an action that cannot be recorded does not happen. The sessions of a tenant share
one store, which has no transactions; each therefore writes a ring of its own, "<session>/<slot>".
An entry takes under 1.5 kB, so the default rings fit the default quota.
"""

import json

SUBJECTS = {"tool.call": "tool", "command.run": "command", "plugin.register": "name"}
REFUSALS = ("deny", "drop", "refuse")
NAME_BYTES = 128
CONTENT_BYTES = 400


def register(on, options):
    log = {"session": "", "next": 0}

    @on("session.start")
    async def start(api, e, next):
        log["session"] = await api.session.id()
        keys = await api.store.keys()
        sessions = list(dict.fromkeys(session_of(key) for key in keys))
        others = [session for session in sessions if session != log["session"]]
        dropped = set(others[: max(0, len(others) + 1 - int(options["sessions"]))])
        for key in keys:
            if session_of(key) in dropped:
                await api.store.delete(key)
            elif session_of(key) == log["session"] and (entry := await api.store.get(key)):
                log["next"] = max(log["next"], entry["number"] + 1)  # It was reloaded.
        return await next(e)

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
        number = entry["number"] = log["next"]
        log["next"] += 1
        key = f"{log['session']}/{number % int(options['entries'])}"
        await api.store.set(key, {**entry, "outcome": "started"})
        outcome = "failed"
        try:
            result = await next(e)
            outcome = "refused" if any(field in result for field in REFUSALS) else "done"
            return result
        finally:
            if log["next"] - number <= options["entries"]:  # Else its slot is another's by now.
                await api.store.set(key, {**entry, "outcome": outcome})


def session_of(key):
    return key.rpartition("/")[0]


def describe(event, origin, e):
    facts = {"event": event, "by": cut(origin, NAME_BYTES)}
    if event in SUBJECTS:
        facts["subject"] = cut(e.get(SUBJECTS[event], ""), NAME_BYTES)
    return facts


def cut(text, size):
    return text.encode()[:size].decode(errors="ignore")
