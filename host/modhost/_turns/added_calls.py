"""Bounds the answers to the calls that mods add to a turn, which its history keeps."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import orjson

from modhost._base.errors import InvalidValue
from modhost._base.json_cost import weight
from modhost._turns.reply import Block, Reply
from modhost_abi.limits import Limits

_MESSAGES = 4


def added_calls(reply: Reply, sent: Sequence[Reply]) -> list[Block]:
    """As many as the reply has more than the model made. A mod may have changed every id."""
    own = [call.id for each in sent for call in each.calls]
    known = set(own)
    return sorted(reply.calls, key=lambda call: call.id not in known)[len(own) :]


class AnswerRoom:
    """What is left of one turn's room for them."""

    def __init__(self, limits: Limits) -> None:
        self._left = most = _MESSAGES * limits.message_bytes
        self.refusal = (
            f"the answers to the calls that mods added to this turn hold over {most:,} bytes, "
            "four times Limits.message_bytes"
        )

    def takes(self, answer: Any) -> bool:
        if fits := (size := weight(orjson.dumps(answer))) <= self._left:
            self._left -= size
        return fits

    async def answer(
        self, dispatch: Callable[..., Awaitable[Any]], e: dict[str, Any], core: Any
    ) -> Any:
        try:
            answer = await dispatch(e, core)
        except InvalidValue:  # The model's own call need not be weighed, and would have passed.
            return {"deny": "Withheld, since a mod added this call and its result is past a limit"}
        return answer if self.takes(answer) else {"deny": f"Withheld, since {self.refusal}"}
