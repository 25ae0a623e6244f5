"""Hooks whose answers are each valid, and which together may pass a limit on entries.

`size` says how many entries each adds.
"""


def register(on):
    def adding(prefix):
        async def fields(api, e, next):
            return await next({**e, **{f"{prefix}{n}": 0 for n in range(e["size"])}})

        async def notes(api, e, next):
            below = await next(e)
            added = [f"{prefix}{n}" for n in range(e["size"])]
            return {**below, "context": [*below.get("context", ()), *added]}

        async def update(api, e, next):
            below = await next(e)
            added = {f"{prefix}{n}": 0 for n in range(e["size"])}
            return {**below, "updatedInput": below.get("updatedInput", {}) | added}

        return fields, notes, update

    for prefix in "ab":
        fields, notes, update = adding(prefix)
        on("tool.call", {"way": "fields"}, fields)
        on("tool.call", {"way": "notes"}, notes)
        on("classic.PreToolUse", {"way": "update"}, update)
