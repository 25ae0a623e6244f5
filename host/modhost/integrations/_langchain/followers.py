"""Finds the callbacks that follow a run, which must hear only what mods let through.

Besides those in the run's config, a model or a tool may have its own, and a context manager such as
`get_usage_metadata_callback` adds one to every run within it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from langchain_core.runnables import RunnableBinding, RunnableWithFallbacks
from langchain_core.tracers import BaseTracer
from langchain_core.tracers.context import _configure_hooks


def traces(handler: object) -> bool:
    """The callbacks that feed `astream_events` and `astream_log` may be tracers by their class."""
    return isinstance(handler, BaseTracer) and not hasattr(handler, "tap_output_aiter")


def without_own(runnable: Any, found: list[Any]) -> Any:
    """A model or a tool whose own followers are moved to `found`. With none, it is not copied."""
    before, changes = len(found), dict[str, Any]()
    if isinstance(runnable, RunnableBinding):
        tracers = _tracers(runnable.config.get("callbacks"), found)
        changes["config"] = {**runnable.config, "callbacks": tracers}
        changes["bound"] = without_own(runnable.bound, found)
    elif isinstance(runnable, RunnableWithFallbacks):
        changes["runnable"] = without_own(runnable.runnable, found)
        changes["fallbacks"] = [without_own(each, found) for each in runnable.fallbacks]
    else:
        changes["callbacks"] = _tracers(vars(runnable).get("callbacks"), found)
    return runnable if len(found) == before else runnable.model_copy(update=changes)


@contextmanager
def ambient() -> Iterator[list[Any]]:
    """Yields the followers that LangChain would add to every run, and meanwhile adds to none."""
    found = []
    with ExitStack() as stack:
        for variable, *_ in _configure_hooks:
            if (handler := variable.get()) is not None and not traces(handler):
                found.append(handler)
                stack.callback(variable.reset, variable.set(None))
        yield found


def _tracers(callbacks: Any, followers: list[Any]) -> list[Any]:
    handlers = getattr(callbacks, "handlers", callbacks) or ()
    followers += [each for each in handlers if not traces(each)]
    return list(filter(traces, handlers))
