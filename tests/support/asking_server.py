"""An MCP server that asks its client, in the manner of each version of the protocol."""

from fastmcp import Context, FastMCP
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

NOTHING = {"type": "object", "properties": {}}


def make_server():
    server = FastMCP("asking")

    @server.tool
    async def ask_at_once(text: str, context: Context) -> str:
        return (await context.session.elicit_form(text, NOTHING, context.request_id)).action

    @server.tool
    async def ask_by_result(text: str, context: Context) -> str | InputRequiredResult:
        if context.input_responses:
            return context.input_responses["it"].action
        params = ElicitRequestFormParams(message=text, requested_schema=NOTHING)
        return InputRequiredResult(input_requests={"it": ElicitRequest(params=params)})

    return server


if __name__ == "__main__":
    make_server().run(show_banner=False)
