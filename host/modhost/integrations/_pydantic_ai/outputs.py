"""What a Pydantic AI tool returns or raises, as mods see it and as it comes back from them."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_ai.exceptions import ModelRetry, ToolFailed, ToolFailedError, ToolRetryError
from pydantic_ai.messages import BinaryContent, FileUrl, TextContent, ToolReturn

from modhost.integrations._shared import with_items_shown
from modhost.tools import Shown, as_text

# The framework gives the model the text of these.
READ_BY_THE_MODEL = (ModelRetry, ToolRetryError, ToolFailed, ToolFailedError, ValidationError)


def shown(output: Any) -> Any:
    if isinstance(output, ToolReturn):
        parts = {name: shown(part) for name, part in _parts(output).items()}
        value = shown(output.return_value)
        form = {"return_value": value, **parts} if parts else value
        return Shown(output, form, partial(_tool_return, output))
    if isinstance(output, BinaryContent):
        return _shown_fields(output, "kind", "data", "media_type", "identifier", "vendor_metadata")
    if isinstance(output, FileUrl):
        return _shown_fields(output, "kind", "url", "identifier", "vendor_metadata")
    if isinstance(output, TextContent):
        return _shown_fields(output, "kind", "content", "metadata")
    if isinstance(output, Iterator):
        output = list(output)
    return with_items_shown(output, shown)


def shown_error(error: Exception) -> Shown:
    return Shown(
        _Raised(error), said(error), lambda edited: _Raised(reworded(error, edited)), is_error=True
    )


def answered(answer: dict[str, Any]) -> Any:
    """The tool's output for the mods' answer. A failure is raised."""
    if "deny" in answer:
        raise ToolFailed(answer["deny"])
    output, notes = answer["result"], answer.get("context") or []
    if isinstance(output, _Raised):
        if notes:
            raise reworded(output.error, "\n\n".join([as_text(said(output.error)), *notes]))
        raise output.error
    if answer.get("isError"):
        value = output.return_value if isinstance(output, ToolReturn) else output
        raise ToolFailed("\n\n".join([as_text(value), *notes]))
    if not notes:
        return output
    whole = output if isinstance(output, ToolReturn) else ToolReturn(output)
    content = [whole.content] if isinstance(whole.content, str) else whole.content or []
    return replace(whole, content=[*content, *notes])


class _Raised:
    def __init__(self, error: Exception) -> None:
        self.error = error


def said(error: Exception) -> Any:
    if isinstance(error, ValidationError):
        return error.errors(include_url=False, include_context=False)
    if isinstance(error, ToolRetryError):
        return error.tool_retry.content
    return error.tool_failed.content if isinstance(error, ToolFailedError) else str(error)


def reworded(error: Exception, content: Any) -> Exception:
    if isinstance(error, ToolRetryError):
        return ToolRetryError(replace(error.tool_retry, content=as_text(content)))
    if isinstance(error, ToolFailedError):
        return ToolFailedError(replace(error.tool_failed, content=content))
    return (ToolFailed if isinstance(error, ToolFailed) else ModelRetry)(as_text(content))


def _parts(output: ToolReturn[Any]) -> dict[str, Any]:
    extras = {"content": output.content, "metadata": output.metadata}
    return {name: part for name, part in extras.items() if part is not None}


def _tool_return(original: ToolReturn[Any], edited: Any) -> ToolReturn[Any]:
    if not (_parts(original) and isinstance(edited, dict) and "return_value" in edited):
        return replace(original, return_value=edited, content=None, metadata=None)
    content = edited.get("content")
    if isinstance(content, list | tuple):
        # A mod can only write JSON, so an object is the tool's.
        content = [item if is_dataclass(item) else as_text(item) for item in content]
    elif content is not None:
        content = as_text(content)
    value, metadata = edited["return_value"], edited.get("metadata")
    return replace(original, return_value=value, content=content, metadata=metadata)


def _shown_fields(part: Any, *names: str) -> Shown:
    form = {name: value for name in names if (value := getattr(part, name)) is not None}
    return Shown(part, form, partial(_with_fields, part, form))


def _with_fields(original: Any, form: dict[str, Any], edited: Any) -> Any:
    """A file whose text, address or name was edited is still a file."""
    if not (isinstance(edited, dict) and edited.keys() == form.keys()):
        return edited
    changed = {name: value for name, value in edited.items() if value != form[name]}
    with suppress(TypeError, ValueError):
        if isinstance(data := changed.get("data"), str):
            changed["data"] = _encoded_like(original.data, data)
        if "identifier" in changed:
            changed["_identifier"] = changed.pop("identifier")
        return replace(original, **changed)
    return edited


def _encoded_like(original: bytes, edited: str) -> bytes:
    """Mods saw the bytes as text if they are text, and otherwise in base64."""
    try:
        original.decode()
    except UnicodeDecodeError:
        return base64.b64decode(edited, validate=True)
    return edited.encode()
