"""Shows mods an exception whose text a model or a client may read, and applies their edits."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from modhost._tools.text import as_text
from modhost._tools.views import Shown

_DATA = (str, bytes, dict, list, tuple)


def shown_error(error: Exception) -> Shown:
    """Mods see the text, or {"message", "details"} if the exception holds more than that says."""
    text = str(error)
    parts = vars(error) | {"args": [each for each in error.args if str(each) not in text]}
    parts["causes"] = [each for each in _causes(error) if each not in text]
    details = {
        name: part
        for name, part in parts.items()
        if isinstance(part, _DATA) and part and not (isinstance(part, str) and part in text)
        if not name.startswith("_") or name == "__notes__"
    }
    form = {"message": text, "details": details} if details else text
    return Shown(error, form, partial(_rebuilt, error, details), is_error=True)


def reworded(error: Exception, text: str) -> Exception:
    """An exception that is caught wherever `error` is, has its codes, and says only `text`."""
    made, old = _saying(type(error), text), str(error)
    for name, part in vars(error).items():
        # An attribute such as `message` is a second copy of the text, or of a part of it.
        stale = isinstance(part, str) and part in old and (part == old or part not in text)
        vars(made)[name] = text if stale else part
    if isinstance(error, OSError) and isinstance(made, OSError):
        made.errno = error.errno
    return made.with_traceback(error.__traceback__)


def _rebuilt(error: Exception, details: dict[str, Any], edited: Any) -> Exception:
    kept: dict[str, Any] = {}
    if details and isinstance(edited, dict) and "message" in edited:
        kept = edited["details"] if isinstance(edited.get("details"), dict) else {}
        edited = edited["message"]
    made = reworded(error, as_text(edited))
    for name in details.keys() & vars(made).keys():
        vars(made)[name] = kept.get(name)
    return made


def _saying(kind: type[Exception], text: str) -> Exception:
    """Constructors differ, so none is called. A class that cannot be made so gives way to its
    base, and one that words its own text gets a subclass that does not."""
    plainly = {"__str__": Exception.__str__, "__repr__": Exception.__repr__}
    base: Any
    for base in kind.__mro__:
        with suppress(TypeError):
            if issubclass(base, Exception):
                if any(getattr(base, name) is not method for name, method in plainly.items()):
                    base = type(base.__name__, (base,), plainly | {"__module__": base.__module__})
                made: Exception = base.__new__(base)
                made.args = (text,)
                return made
    return Exception(text)


def _causes(error: BaseException) -> Iterator[str]:
    """The other texts that its traceback would show."""
    seen, waiting = {id(error)}, [error]
    while waiting:
        last = waiting.pop()
        cause = last.__cause__ or (None if last.__suppress_context__ else last.__context__)
        for each in (cause, *(last.exceptions if isinstance(last, BaseExceptionGroup) else ())):
            if each is not None and id(each) not in seen:
                seen.add(id(each))
                waiting.append(each)
                yield str(each)
