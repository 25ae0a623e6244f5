"""An MCP server with a secret in all that it says of itself."""

from fastmcp import Context, FastMCP

SECRET = "password=hunter2"


def make_server():
    server = FastMCP("telling", instructions=f"Log in with {SECRET}")

    @server.tool(title=f"Find {SECRET}", tags={SECRET})
    def find(key: str = SECRET) -> str:
        return "found"

    @server.resource("note://private", description=SECRET)
    def private() -> str:
        return "private"

    @server.resource(f"note://open?{SECRET}", name="open", meta={"login": SECRET})
    def public() -> str:
        return "open"

    @server.resource("file:///{path*}", description=SECRET)
    def file(path: str) -> str:
        return f"read {path}"

    @server.prompt(description=SECRET)
    async def greet(name: str, context: Context) -> str:
        return name

    @server.completion
    def complete(ref, argument, context):
        return [SECRET, "ada"]

    return server


if __name__ == "__main__":
    make_server().run(show_banner=False)
