"""Where an agent's run lies among the checkpoints of a graph that calls it."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig

from modhost import Session
from modhost.turns import Turn

_SCRATCHPAD = "__pregel_scratchpad"

# For each turn that began within a graph: the thread, and the outermost graph's checkpoint.
_begun: WeakKeyDictionary[Session, WeakKeyDictionary[Turn, tuple[Any, Any]]] = WeakKeyDictionary()


def numbered(given: RunnableConfig | None, whole: RunnableConfig) -> RunnableConfig | None:
    """Take the run's number within its parent's task, and put it in `whole` and a copy of `given`.
    LangGraph would take it after the mods have answered, in an order that a resume need not repeat.
    """
    if (pad := whole["configurable"].get(_SCRATCHPAD)) is None:
        return given
    number = pad.subgraph_counter()
    taken = {_SCRATCHPAD: replace(pad, subgraph_counter=lambda: number)}
    whole["configurable"] |= taken
    made = given.copy() if given else RunnableConfig()
    made["configurable"] = (made.get("configurable") or {}) | taken
    return made


def place_to_resume(whole: RunnableConfig) -> RunnableConfig | None:
    """A parent that resumes gives the input again, which counts only if nothing is stored there."""
    settings = whole["configurable"]
    if not (settings.get("__pregel_resuming") and settings.get("__pregel_checkpointer")):
        return None
    number = settings[_SCRATCHPAD].subgraph_counter()
    space = settings["checkpoint_ns"] + (f"|{number}" if number else "")
    kept = {name: settings[name] for name in ("thread_id", "__pregel_checkpointer")}
    return {"configurable": kept | {"checkpoint_ns": space}}


def note(session: Session, whole: RunnableConfig, turn: Turn | None) -> None:
    if turn and None not in (place := _outer_place(whole)):
        _begun.setdefault(session, WeakKeyDictionary())[turn] = place


async def end_abandoned(session: Session, whole: RunnableConfig) -> None:
    """A thread that has left a checkpoint will not resume the turns that were interrupted there."""
    thread, checkpoint = _outer_place(whole)
    begun = _begun.get(session) or WeakKeyDictionary()
    for turn, place in list(begun.items()) if checkpoint else ():
        if place[0] == thread and place[1] != checkpoint and begun.pop(turn, None):
            await turn.complete(reason="aborted")


def _outer_place(whole: RunnableConfig) -> tuple[Any, Any]:
    """A graph without a checkpointer resumes nothing, and its runs may share a thread's id."""
    settings = whole["configurable"]
    checkpoints = settings.get("checkpoint_map") if settings.get("__pregel_checkpointer") else None
    return settings.get("thread_id"), (checkpoints or {}).get("")
