"""What a mod does anywhere in its text that would spoil a proof about one of its hooks.

Words are looked for first, as most files are never parsed. A file that has one is then parsed,
so that comments, strings and unused names do not count. A false alarm only makes a hook slower.
"""

import ast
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
_PARSED_CHARACTERS = 200_000  # Of all files together. Past this, a word counts wherever it is.
_TASKS = "current_task", "all_tasks"
_CONTEXTS = "contextvars", "getcontext", "setcontext"
_RARE = *_FRAMES, *_TASKS, *_CONTEXTS, "asyncio"
_SEARCHED_PACKED_CHARACTERS = 2 << 20  # About 6 MB of source, and a tenth of a second.
_OPERATOR = re.compile(
    r"__(?:eq|ne|[lg][te]|contains|(?:get|set|del)item|missing|instancecheck"
    r"|r?(?:add|sub|mul|matmul|truediv|floordiv|mod|pow|[lr]shift|and|x?or))__"
)
_STORE = re.compile(r"\.(\w+)(?= *(?:[,:][^\n()=]{0,80})?=(?!=))")


class SourceFlags:
    """Any file may reach into the mod's names and frames, or supply an object that a hook compares
    or logs with."""

    def __init__(self, sources: "Sources") -> None:
        self._sources = sources
        self._all = sources.files.texts.values()
        self._packed = [path for path in sources.files.packed if path.endswith(".py")]
        # Deflated code is searched only for `_RARE`. It is all but sure to have the other words.
        self._unread = bool(self._packed)
        self._codes: dict[str, str] = {}
        self._room = _PARSED_CHARACTERS

    def may_replace(self, name: str) -> bool:
        """Say whether a module's name may be set other than by a statement that binds it."""
        return self._edits_namespaces or self._uses([f".{name}"], f".{name}=")

    @cached_property
    def _edits_namespaces(self) -> bool:
        return self._unread or self._uses(_NAMESPACES)

    @cached_property
    def reads_frames(self) -> bool:
        return self._packs(_FRAMES) or self._uses(_FRAMES)

    @cached_property
    def uses_asyncio(self) -> bool:
        """Only through that module can code tell what kind of task runs it."""
        return self._packs(["asyncio"]) or self._uses(["asyncio"])

    @cached_property
    def looks_at_tasks(self) -> bool:
        return self._packs(_TASKS) or self._uses(_TASKS)

    @cached_property
    def uses_contexts(self) -> bool:
        """It could tell that a hook runs without a context of its own."""
        return self._packs(_CONTEXTS) or self._uses(_CONTEXTS)

    @cached_property
    def overloads_operators(self) -> bool:
        return self._unread or any(
            _OPERATOR.search(text) and _OPERATOR.search(self._code(text)) for text in self._all
        )

    @cached_property
    def extends_logging(self) -> bool:
        """A filter that hides secrets, say, edits the arguments of a record in place."""
        return self._unread or self._uses(_LOGGING)

    def _packs(self, words: Iterable[str]) -> bool:
        return not self._packed_words.isdisjoint(words)

    @cached_property
    def _packed_words(self) -> set[str]:
        """Those of `_RARE` that the deflated code has, or may have."""
        files = self._sources.files
        if sum(len(files.packed[path]) for path in self._packed) > _SEARCHED_PACKED_CHARACTERS:
            return set(_RARE)
        texts = map(files.read, self._packed)
        return {word for text in texts for word in _RARE if word.encode() in text}

    def _uses(self, words: Iterable[str], in_code: str = "") -> bool:
        return any(
            word in text and (in_code or word) in self._code(text)
            for text in self._all
            for word in words
        )

    def _code(self, text: str) -> str:
        if text not in self._codes:
            self._room -= len(text)
            alone = len(self._all) == 1
            self._codes[text] = _names_in_use(text, alone) if self._room > 0 else _unparsed(text)
        return self._codes[text]

    def is_standard(self, module: str, importer: str) -> bool:
        found = self._sources.absolute(module, 0, importer)
        return found in sys.stdlib_module_names and found not in self._sources.paths


def _unparsed(text: str) -> str:
    return " ".join([text, *(f".{name}=" for name in _STORE.findall(text))])


def _names_in_use(text: str, alone: bool) -> str:
    """List what a file's code reads, calls and sets. With `alone`, no other file can use what
    this one imports."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):
        return _unparsed(text)
    read = {node.id for node in nodes if type(node) is ast.Name and type(node.ctx) is ast.Load}
    found = list(read)
    for node in nodes:
        match node:
            case ast.Attribute(value, name, context):
                found.append(
                    f"{getattr(value, 'id', '')}.{name}{'=' * (type(context) is not ast.Load)}"
                )
            case ast.Call(function, arguments, options):
                found.append(f"{getattr(function, 'id', None) or getattr(function, 'attr', '')}(")
                found += [option.arg or "" for option in options]
                texts = (each.value for each in arguments if type(each) is ast.Constant)
                found += [each for each in texts if type(each) is str and each.isidentifier()]
            case ast.FunctionDef(name) | ast.Name(name) if name.startswith("__"):
                found.append(name)
            case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                found += [
                    f"{getattr(node, 'module', '')}.{alias.name}("
                    for alias in aliases
                    if not alone or (alias.asname or alias.name).partition(".")[0] in read | {"*"}
                ]
    return " ".join(found)
