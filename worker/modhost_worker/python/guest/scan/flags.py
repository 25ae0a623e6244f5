"""What a mod does anywhere in its text that would spoil a proof about one of its hooks.

Words are looked for, not syntax, as most files are never parsed. A false alarm only makes a hook
a little slower.
"""

import re
import sys
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..sources import Sources

_FRAMES = "f_locals", "capture_locals", "getargvalues", "getcoroutinelocals", "get_referrers"
_NAMESPACES = "setattr(", "globals(", "vars(", "exec(", "__dict__", "builtins", "mock"
_LOGGING = "Filter", "Handler", "Formatter", "setLog", "logging.config", "dictConfig", ".filters"
_TASKS = "current_task", "all_tasks", "contextvars", "getcontext", "setcontext"
_OPERATOR = re.compile(
    r"__(?:eq|ne|[lg][te]|contains|(?:get|set|del)item|missing|instancecheck"
    r"|r?(?:add|sub|mul|matmul|truediv|floordiv|mod|pow|[lr]shift|and|x?or))__"
)
_STORE = re.compile(r"\.(\w+)(?= *(?:[,:][^\n()=]{0,80})?=(?!=))")


class SourceFlags:
    """`own` are the files that may reach into the mod's names and frames. Any file at all may
    supply an object that a hook compares or logs with."""

    def __init__(self, sources: "Sources", own: Iterable[str]) -> None:
        self._sources = sources
        self._own = [sources.files.texts[path] for path in own]
        self._all = sources.files.texts.values()
        self._unread = sources.has_packed_code  # Too much to search, so it may do anything.

    def may_replace(self, name: str) -> bool:
        """Say whether a module's name may be set other than by a statement that binds it."""
        return self._edits_namespaces or name in self._stored_attributes

    @cached_property
    def _edits_namespaces(self) -> bool:
        return self._unread or _mention(self._own, _NAMESPACES)

    @cached_property
    def _stored_attributes(self) -> set[str]:
        return {name for text in self._own for name in _STORE.findall(text)}

    @cached_property
    def reads_frames(self) -> bool:
        return _mention(self._own, _FRAMES)

    @cached_property
    def needs_tasks(self) -> bool:
        """It could tell that a hook runs without a task, and so without a context of its own."""
        return self._unread or _mention(self._own, _TASKS)

    @cached_property
    def overloads_operators(self) -> bool:
        return self._unread or any(map(_OPERATOR.search, self._all))

    @cached_property
    def extends_logging(self) -> bool:
        """A filter that hides secrets, say, edits the arguments of a record in place."""
        return self._unread or _mention(self._all, _LOGGING)

    def is_standard(self, module: str, importer: str) -> bool:
        found = self._sources.absolute(module, 0, importer)
        return found in sys.stdlib_module_names and found not in self._sources.paths


def _mention(texts: Iterable[str], words: Iterable[str]) -> bool:
    return any(word in text for text in texts for word in words)
