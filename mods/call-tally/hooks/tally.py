"""Counts this session's tool calls. `/tally` shows the counts, and `/tally reset` clears them.

Its manifest declares it an observer: if a hook ever fails, it is skipped and the call goes ahead.
"""

from collections import Counter


def register(on):
    calls = Counter()

    @on("session.start")
    async def start(api, e, next):
        await api.command.register(
            {"name": "tally", "description": "Count tool calls", "argumentHint": "[reset]"}
        )
        return await next(e)

    @on("tool.call")
    async def count(api, e, next):
        calls[e["tool"]] += 1
        return await next(e)

    @on("command.run", {"command": "tally"})
    async def show(api, e, next):
        if e["args"].strip() == "reset":
            calls.clear()
        counts = ", ".join(f"{tool} {count}" for tool, count in calls.most_common())
        return {"text": f"{calls.total()} in all: {counts}" if calls else "No tool calls yet."}
