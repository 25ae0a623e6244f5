"""Where an agent's run lies among the checkpoints of a graph that calls it."""

from dataclasses import replace

from langchain_core.runnables import RunnableConfig

_SCRATCHPAD = "__pregel_scratchpad"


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
