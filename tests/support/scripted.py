"""Each framework's own test model, scripted to call one tool and then stop."""

import json

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel


class ChatModel(GenericFakeChatModel):
    offered: list = []  # noqa: RUF012

    def bind_tools(self, tools, **settings):
        self.offered = [convert_to_openai_tool(tool)["function"] for tool in tools]
        return self


def langchain_model(name, arguments):
    call = AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": "call-1"}])
    return ChatModel(messages=iter([call, AIMessage("done")]), disable_streaming=True)


def pydantic_model(name, arguments, offered=None):
    def respond(messages, info):
        if offered is not None:
            offered[:] = [tool.name for tool in info.function_tools]
        part = ToolCallPart(name, arguments) if len(messages) == 1 else TextPart("done")
        return ModelResponse([part])

    async def stream(messages, info):
        yield {0: DeltaToolCall(name, json.dumps(arguments))} if len(messages) == 1 else "done"

    return FunctionModel(respond, stream_function=stream)
