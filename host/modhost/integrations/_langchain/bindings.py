"""Looks through what `with_retry`, `bind`, `with_fallbacks` and their kin put round a graph."""

from typing import Any

from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase


def unwrapped(runnable: Any) -> tuple[Any, list[RunnableBindingBase[Any, Any]]]:
    """What runs first, and its bindings from the outermost in."""
    if isinstance(runnable, RunnableWithFallbacks):
        return unwrapped(runnable.runnable)
    if isinstance(runnable, RunnableBindingBase):
        inner, bindings = unwrapped(runnable.bound)
        return inner, [runnable, *bindings]
    return runnable, []
