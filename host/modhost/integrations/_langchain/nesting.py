"""Where an agent's run lies among the checkpoints of a graph that calls it."""

from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig

from modhost import Session
from modhost.integrations._langchain import endings
from modhost.integrations._langchain.configs import CHECKPOINTER, TASK_ID, with_settings
from modhost.turns import Turn

Path = tuple[str, ...]  # The names of the nodes that lead to a graph, from the outermost one.

_SCRATCHPAD = "__pregel_scratchpad"


class _Place(NamedTuple):
    """Where the outermost graph is."""

    thread: tuple[int, Any]  # Its checkpointer's `id()`, and its own id.
    checkpoint: str


_begun: WeakKeyDictionary[Session, WeakKeyDictionary[Turn, _Place]] = WeakKeyDictionary()


def numbered(given: RunnableConfig | None, whole: RunnableConfig) -> RunnableConfig | None:
    """Take the run's number within its parent's task, and put it in `whole` and a copy of `given`.
    LangGraph would take it after the mods have answered, in an order that a resume need not repeat.
    """
    if (pad := whole["configurable"].get(_SCRATCHPAD)) is None:
        return given
    number = pad.subgraph_counter()
    taken = {_SCRATCHPAD: replace(pad, subgraph_counter=lambda: number)}
    whole["configurable"] |= taken
    return with_settings(given, taken)


def path_of(whole: RunnableConfig) -> Path:
    settings = whole.get("configurable", {})
    parts = settings.get("checkpoint_ns", "").split("|") if TASK_ID in settings else []
    return tuple(part.partition(":")[0] for part in parts if part and not part.isdigit())


def place_to_resume(whole: RunnableConfig) -> RunnableConfig | None:
    """A parent that resumes gives the input again, which counts only if nothing is stored there."""
    settings = whole["configurable"]
    if not (settings.get("__pregel_resuming") and settings.get(CHECKPOINTER)):
        return None
    number = settings[_SCRATCHPAD].subgraph_counter()
    space = settings["checkpoint_ns"] + (f"|{number}" if number else "")
    kept = {name: settings[name] for name in ("thread_id", CHECKPOINTER)}
    return {"configurable": kept | {"checkpoint_ns": space}}


def note_place(session: Session, whole: RunnableConfig, turn: Turn | None) -> None:
    if turn and (place := _outer_place(whole)):
        _begun.setdefault(session, WeakKeyDictionary())[turn] = place


async def end_abandoned(session: Session, whole: RunnableConfig) -> None:
    """Complete the turns that were interrupted at a checkpoint which their thread has left."""
    if (now := _outer_place(whole)) is not None:
        await _end_before(now, session)


async def end_all_on(session: Session, whole: RunnableConfig, own_saver: object) -> None:
    """`end_abandoned`, for a graph that has a new input, and may be the outermost."""
    settings = whole["configurable"]
    if TASK_ID in settings:
        await end_abandoned(session, whole)
    else:
        saver = settings.get(CHECKPOINTER, own_saver)
        await _end_before(_Place((id(saver), settings.get("thread_id")), ""), session)


async def _end_before(now: _Place, session: Session) -> None:
    begun = _begun.get(session) or WeakKeyDictionary()
    for turn, then in list(begun.items()):
        has_left = then.thread == now.thread and then.checkpoint != now.checkpoint
        if has_left and endings.is_interrupted(turn) and turn in begun:
            del begun[turn]
            await turn.complete(reason="aborted")


def _outer_place(whole: RunnableConfig) -> _Place | None:
    settings = whole["configurable"]
    saver, checkpoints = settings.get(CHECKPOINTER), settings.get("checkpoint_map") or {}
    if not (saver and "" in checkpoints):
        return None
    return _Place((id(saver), settings.get("thread_id")), checkpoints[""])
