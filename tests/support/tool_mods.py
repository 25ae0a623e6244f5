"""Mods that every integration is tested with."""

SECRET = "sk-12345"

POLICY = """
import json

def register(on):
    @on("session.start")
    async def start(api, e, next):
        schema = {"type": "object", "properties": {"name": {"type": "string"}}}
        await api.tool.register({"name": "greet", "description": "Greets", "inputSchema": schema})
        return await next(e)

    @on("tool.call")
    async def redact(api, e, next):
        return json.loads(json.dumps(await next(e)).replace("sk-12345", "[hidden]"))

    @on("tool.call", {"tool": "mcp__policy__greet"})
    async def greet(api, e, next):
        return {"result": "Hello, " + e["name"]}

    @on("tool.call", {"tool": "shell"})
    async def shell(api, e, next):
        if "--force" in e["command"]:
            return {"deny": "No force."}
        if e["command"] == "cached":
            return {"result": "from the cache"}
        if e["command"] == "noted":
            return {**await next(e), "context": ["Mind the gap."]}
        if e["command"] == "deploy" and await api.ui.ask("Deploy?", ["Yes", "No"]) != "Yes":
            return {"deny": "Not approved."}
        return await next({**e, "command": e["command"].replace("rm ", "trash ")})

    @on("tool.call", {"tool": ["flaky", "pause"]})
    async def retry(api, e, next):
        try:
            result = await next(e)
            if not result.get("isError"):
                return result
        except Exception:
            pass
        return await next(e)

    @on("tool.call", {"tool": "pay"})
    async def cap(api, e, next):
        return await next({**e, "amount": e["amount"] if e["amount"] <= 100 else 100})
"""


def write_policy(folder):
    path = folder / "policy.py"
    path.write_text(POLICY)
    return path
