"""Looks through what `with_retry`, `bind`, `with_fallbacks` and their kin put round a graph."""

from typing import Any

from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase


def unwrapped(runnable: Any) -> list[tuple[Any, list[RunnableBindingBase[Any, Any]]]]:
    """What runs first and then each fallback, with its bindings from the outermost in."""
    if isinstance(runnable, RunnableWithFallbacks):
        return [found for each in runnable.runnables for found in unwrapped(each)]
    if isinstance(runnable, RunnableBindingBase):
        return [(inner, [runnable, *bindings]) for inner, bindings in unwrapped(runnable.bound)]
    return [(runnable, [])]
