"""A prompt that passes the mods ahead of the run that it is for."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig

from modhost import Session
from modhost.integrations._langchain import history, nesting
from modhost.integrations._langchain.configs import with_settings
from modhost.integrations._shared import turn_in
from modhost.turns import Turn

_MARK = "modhost_submitted"
_HANDED = "__pregel_modhost_turn"  # With this prefix, LangGraph leaves it out of what it streams.

# The turns whose prompt no run has been given yet. Each prompt's message has its turn's id.
_submitted: WeakValueDictionary[str, Turn] = WeakValueDictionary()


@dataclass
class Handed:
    """The turn that an outer graph has begun, until an agent at one of these paths takes it."""

    session: Session
    paths: set[nesting.Path]
    turn: Turn | None

    async def end(self, error: BaseException | None) -> None:
        """Once the agent has taken the turn over, it ends with that one's run."""
        if self.turn is not None:
            await (self.turn.complete(reason="aborted") if error is None else self.turn.fail(error))


async def submit(session: Session, prompt: str | list[Any]) -> HumanMessage:
    """Begin a turn ahead of its run."""
    turn, given = turn_in(session), HumanMessage(prompt)
    try:
        final = await history.submitted(turn, given)
        message: HumanMessage = given if final is given else marked(session, final)
    except BaseException as error:
        await turn.fail(error)
        raise
    message.id, _submitted[turn.id] = turn.id, turn
    return message


def marked(session: Session, final: BaseMessage) -> Any:
    """A retry or a replay gives an agent the edited prompt again, and must not edit it twice.
    The mark needs no secret, since a prompt that has it is still reviewed."""
    metadata = final.response_metadata | {_MARK: _digest(session, final)}
    return final.model_copy(update={"response_metadata": metadata})


def first_to_submit(session: Session, given: Sequence[BaseMessage]) -> int:
    """Where the messages begin that are a new turn's own."""
    if given and given[-1].id in _submitted:
        return len(given)
    start = history.unanswered(given)
    marks = ((at, given[at].response_metadata.get(_MARK)) for at in range(start, len(given)))
    done = [at for at, mark in marks if mark and mark == _digest(session, given[at])]
    return done[-1] + 1 if done else start


def handing(config: RunnableConfig, handed: Handed) -> RunnableConfig:
    return with_settings(config, {_HANDED: handed})


def is_handed_within(path: nesting.Path, whole: RunnableConfig) -> bool:
    """Whether a graph further out has begun a turn for an agent of the one at `path`."""
    handed = whole["configurable"].get(_HANDED)
    return bool(handed and handed.turn and any(each[: len(path)] == path for each in handed.paths))


def turn_for(
    session: Session, given: Sequence[BaseMessage], whole: RunnableConfig
) -> tuple[Turn, int]:
    """A run's turn, and where the messages begin that are still to be submitted."""
    turn = _submitted.pop(given[-1].id or "", None) if given else None
    handed = whole["configurable"].get(_HANDED)
    if not turn and handed and handed.session is session and nesting.path_of(whole) in handed.paths:
        turn, handed.turn = handed.turn, None
    if turn is None:
        return turn_in(session), first_to_submit(session, given)
    # A review finds its prompt judged, unless it has been changed since.
    return turn_in(session, turn.id), len(given)


def _digest(session: Session, message: BaseMessage) -> str:
    """It holds in a later session with the same mods, but not for an agent that has others."""
    said = f"{[session.tenant, *(mod.name for mod in session.mods)]}{message.text}"
    return hashlib.sha256(said.encode(errors="surrogatepass")).hexdigest()[:16]
