"""A mod to upload: it asks before the agent writes a file."""


def register(on):
    @on("tool.call", {"tool": "write_file"})
    async def confirm(api, e, next):
        if await api.ui.ask(f"Write {e['path']}?", ["Yes", "No"]) != "Yes":
            return {"deny": "The person said no."}
        return await next(e)
