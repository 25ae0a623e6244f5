"""A prompt that passes the mods ahead of the run that it is for."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.messages import BaseMessage, HumanMessage

from modhost import Session
from modhost.integrations._langchain import history
from modhost.integrations._shared import turn_in
from modhost.turns import Turn

# The turns whose prompt no run has been given yet. Each prompt's message has its turn's id.
_submitted: WeakValueDictionary[str, Turn] = WeakValueDictionary()


async def submit(session: Session, prompt: str | list[Any]) -> HumanMessage:
    """Begin a turn ahead of its run."""
    turn = turn_in(session)
    try:
        message: HumanMessage = await history.submitted(turn, HumanMessage(prompt))
    except BaseException as error:
        await turn.fail(error)
        raise
    message.id, _submitted[turn.id] = turn.id, turn
    return message


def turn_for(session: Session, given: Sequence[BaseMessage]) -> tuple[Turn, int]:
    """A run's turn, and where the messages begin that are still to be submitted."""
    if given and (turn := _submitted.pop(given[-1].id or "", None)):
        # A review finds its prompt judged, unless it has been changed since.
        return turn_in(session, turn.id), len(given)
    return turn_in(session), history.unanswered(given)
