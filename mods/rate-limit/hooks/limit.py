"""Caps the calls of each tool in a window of time.

A `get` and then a `set` would let conversations that race all read the same count. `increment`
gives each of them a number of its own, on whichever server it runs.
"""


def register(on, options):
    limit, seconds, tools = options["limit"], options["seconds"], options["tools"]
    if isinstance(tools, str):
        tools = [tools] if tools else []

    @on("tool.call")
    async def cap(api, e, next):
        if not tools or e["tool"] in tools:
            count = await api.store.increment(e["tool"], ttlMs=seconds * 1000)
            if count > limit:
                return {"deny": f"{e['tool']} may run {limit} times in {seconds} s. Try it later."}
        return await next(e)
