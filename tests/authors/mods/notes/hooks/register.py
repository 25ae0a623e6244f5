import os

from jinja2 import Environment, FileSystemLoader

templates = Environment(
    loader=FileSystemLoader(os.path.join(os.path.dirname(__file__), "templates"))
)


def register(on):
    @on("tool.call", {"tool": "Write"})
    async def guard(api, e, next):
        return {"deny": templates.get_template("refusal.txt").render(paths=e["paths"])}
