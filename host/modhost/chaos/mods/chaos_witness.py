"""A well-behaved guard, whose refusals and stored writes a chaos run checks."""


def register(on):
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
