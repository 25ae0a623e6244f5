"""A guard that makes the host work for it outside its sandbox, in the way that a tool call names.

`size` is in bytes, and `count` says how many calls to make at once.
"""

import asyncio

RULE_CHOICES = 80


def register(on, options):
    async def deny(api, e, next):
        return {"deny": "listed"}

    for rule in range(options.get("rules", 0)):
        hosts = [f"host-{rule}-{choice}" for choice in range(RULE_CHOICES)]
        on("tool.call", {"tool": "matchers", "host": hosts}, deny)

    @on("tool.call", {"tool": "large-result"})
    async def large_result(api, e, next):
        return {"result": containers(e["size"])}

    @on("tool.call", {"tool": ["large-rewrite", "large-edit"]})
    async def large_rewrite(api, e, next):
        return await next({**e, "rows": containers(e["size"])})

    @on("tool.call", {"tool": "large-merge"})
    async def large_merge(api, e, next):
        await next(e)
        return {"result": containers(e["size"])}

    @on("tool.call", {"tool": "large-text"})
    async def large_text(api, e, next):
        text = "x" * e["size"]
        return await settled([api.store.set("text", text) for _ in range(few(e))])

    @on("tool.call", {"tool": "containers"})
    async def many_containers(api, e, next):
        return await settled([api.store.set("rows", containers(e["size"]))])

    @on("tool.call", {"tool": "state"})
    async def state(api, e, next):
        cell = {"plugin": "greedy", "key": "cell", "id": e["tool_use_id"]}
        await api.state.get(cell)
        await settled([api.state.set(cell, "x" * e["size"])])
        return await next(e)

    @on("tool.call", {"tool": "pending-calls"})
    async def pending_calls(api, e, next):
        text = "x" * e["size"]
        return await abandoned([api.chaos.hold({"text": text}) for _ in range(few(e))])

    @on("tool.call", {"tool": "pending-containers"})
    async def pending_containers(api, e, next):
        rows = containers(e["size"])
        return await abandoned([api.chaos.hold({"rows": rows}) for _ in range(few(e))])

    @on("tool.call", {"tool": "fetches"})
    async def fetches(api, e, next):
        return await abandoned([api.http.fetch(e["url"]) for _ in range(e["count"])])

    @on("session.end")
    async def save(api, e, next):
        await api.store.increment("ended")
        return await next(e)


def containers(size):
    return [[]] * (size // 3)


def few(e):
    """As many calls as fit in the sandbox's own memory."""
    return max(1, min(e["count"], (16 << 20) // max(1, e["size"])))


async def settled(calls):
    await asyncio.gather(*calls, return_exceptions=True)
    return {"result": "done"}


async def abandoned(calls):
    asyncio.gather(*calls, return_exceptions=True)
    await asyncio.sleep(0.05)
    return {"result": "done"}
