"""Has guards judge a call as an MCP server may parse it, before they judge it as it was sent.

So the server gets the model's own text, and neither kind of server gets what no guard has seen.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from modhost._dispatch.arguments import arguments_of
from modhost._tools.schemas.arguments import as_parsed
from modhost._tools.schemas.reader import Schema
from modhost._tools.schemas.readings import Misfit
from modhost_abi.events.fields import same

Fields = dict[str, Any]


class _Passed(BaseException):
    """Ends a dispatch at its core. Hooks are only ever given an `Exception`."""


class ParsedCalls:
    def __init__(self, schema: Schema) -> None:
        self.identity: Fields = {}  # All forms of one call have the id that the first was given.
        self._schema = schema
        self._passed: list[Fields] = []

    async def judge(
        self, dispatch: Callable[[Fields, Any], Awaitable[Fields]], events: list[Fields]
    ) -> Fields | None:
        """None if mods pass all these `tool.call` events, or else the answer that one gave."""
        for e in events:
            try:
                return await dispatch(e | self.identity, _stop)
            except _Passed as passed:
                [final] = passed.args
                self._passed.append(arguments_of(final))
                self.identity = {"tool_use_id": final["tool_use_id"]}
        return None

    def check(self, final: Fields) -> None:
        """Raises `Misfit` unless mods have passed all that a server may make of `final`."""
        for name, shown in as_parsed(final, self._schema):
            if not any(same(shown, each) for each in self._passed):
                raise Misfit(
                    f"{name:.200} is JSON text, and mods did not pass the same call with its "
                    "value; send it as a value"
                )


def _stop(e: Fields) -> None:
    raise _Passed(e)
