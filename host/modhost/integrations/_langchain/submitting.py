"""A prompt that passes the mods ahead of the run that it is for."""

import hashlib
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from langchain_core.messages import BaseMessage, HumanMessage

from modhost import Session
from modhost.integrations._langchain import history, messages
from modhost.integrations._shared import turn_in
from modhost.turns import Turn

_MOST_KEPT = 512

# The turns whose prompt no run has been given yet. Each prompt's message has its turn's id.
_submitted: WeakValueDictionary[str, Turn] = WeakValueDictionary()
# An outer graph's prompts may have no id, so these go by a digest. Each has its turns' ids.
_waiting: WeakKeyDictionary[Session, dict[bytes, list[str]]] = WeakKeyDictionary()
# What an agent in a graph has been given of either kind. A retry or a replay gives it again.
_taken: WeakKeyDictionary[Session, dict[object, None]] = WeakKeyDictionary()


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


def is_submitted(given: Sequence[BaseMessage]) -> bool:
    return bool(given) and given[-1].id in _submitted


def hand_over(session: Session, turn: Turn, given: Sequence[BaseMessage], thread: str) -> None:
    """Leave the turn for the agent that a graph on this thread gives these prompts to."""
    if (key := _key(given, thread)) is not None:
        waiting = _waiting.setdefault(session, {})
        _keep(waiting, key, [*waiting.pop(key, ()), turn.id][-_MOST_KEPT:])


def turn_for(
    session: Session, given: Sequence[BaseMessage], thread: str | None
) -> tuple[Turn, int]:
    """A run's turn, and where the messages begin that are still to be submitted. `thread` is that
    of the graph that calls the agent, if one does."""
    key = None if thread is None else _key(given, thread)
    seen = key, len(given), given[-1].id if given else None
    if is_submitted(given):
        id = _submitted.pop(str(given[-1].id)).id
    elif key is not None and (ids := _waiting.get(session, {}).get(key)):
        id = ids.pop()
    else:
        is_again = seen in _taken.get(session, ())
        return turn_in(session), len(given) if is_again else history.unanswered(given)
    if key is not None:
        _keep(_taken.setdefault(session, {}), seen, None)
    # A review finds its prompt judged, unless it has been changed since.
    return turn_in(session, id), len(given)


def _key(given: Sequence[BaseMessage], thread: str) -> bytes | None:
    if prompts := list(filter(messages.is_prompt, given[history.unanswered(given) :])):
        return hashlib.sha256(ascii((thread, messages.parts_of(prompts[-1]))).encode()).digest()
    return None


def _keep(recent: dict[Any, Any], key: object, value: object) -> None:
    recent[key] = value
    if len(recent) > _MOST_KEPT:
        del recent[next(iter(recent))]
