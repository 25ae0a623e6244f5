"""A well-behaved guard, whose refusals, stored writes and variables a chaos run checks."""


def register(on):
    counted = []

    @on("tool.call", {"tool": "Bash"})
    async def guard(api, e, next):
        if "--force" in e["command"]:
            return {"deny": "No force pushes."}
        await api.store.set("serial", e["serial"])
        return await next(e)

    @on("tool.call", {"tool": "hold"})
    async def hold(api, e, next):
        await api.chaos.hold({})
        return {"deny": "Held, then refused."}

    @on("tool.call", {"tool": "count"})
    async def count(api, e, next):
        counted.append(e["tool"])
        return {"result": len(counted)}
