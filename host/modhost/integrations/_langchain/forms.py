"""Finds the messages in a graph's input or update, and writes edits back in the forms given."""

import copy
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.types import Command, Overwrite, Send

Edit = Callable[[list[BaseMessage]], Awaitable[list[BaseMessage]]]


def messages_in(update: Any, nodes: Container[str] | None = None) -> Iterator[BaseMessage]:
    """With `nodes`, what a `Send` has for any other node is left out."""
    if isinstance(update, Send):
        if nodes is None or update.node in nodes:
            yield from messages_in(update.arg)
    elif isinstance(update, Command):
        for part in (update.update, *_routes(update)):
            yield from messages_in(part, nodes)
    elif _is_several(update):
        for part in update:
            yield from messages_in(part, nodes)
    else:
        for name, value in fields(update):
            if name == "messages":
                yield from read(value)


async def edited(update: Any, edit: Edit, nodes: Container[str] | None = None) -> Any:
    """The same update, unless `edit` changes one of its `messages_in`."""
    if isinstance(update, Send):
        sent = copy.copy(update)
        if nodes is None or update.node in nodes:
            sent.arg = await edited(update.arg, edit)
        return sent
    if isinstance(update, Command):
        routes = [await edited(each, edit, nodes) for each in _routes(update)]
        goto = update.goto if routes == _routes(update) else routes
        return replace(update, update=await edited(update.update, edit, nodes), goto=goto)
    if _is_several(update):
        return [await edited(each, edit, nodes) for each in update]
    given = fields(update)
    final = [(name, await _edited(v, edit) if name == "messages" else v) for name, v in given]
    if all(new is old for (_, new), (_, old) in zip(final, given, strict=True)):
        return update
    if isinstance(update, list | tuple | Mapping):
        return dict(final) if isinstance(update, Mapping) else final
    made = copy.copy(update)
    object.__setattr__(made, "messages", dict(final)["messages"])  # Its class may be frozen.
    return made


def read(value: Any) -> list[BaseMessage]:
    """`value` is what lies under `messages`: one message or a list, in any form."""
    value = whole.value if (whole := _overwrite(value)) else value
    if value is None:
        return []
    return convert_to_messages(value if isinstance(value, list) else [value])


def rewritten(value: Any, before: list[BaseMessage], after: list[BaseMessage]) -> Any:
    """`before` is what `read` gave for it."""
    if after == before:
        return value
    if whole := _overwrite(value):
        return Overwrite(rewritten(whole.value, before, after))
    if not isinstance(value, list):
        return _in_form_of(value, before[0], after[0])
    return list(map(_in_form_of, value, before, after))


def begins_at(given: Any, nodes: Container[str]) -> bool:
    """Whether it is a state, with which a run begins, or a command to go to one of `nodes`."""
    if not isinstance(given, Command):
        return not (isinstance(given, Send) or _is_several(given))
    return given.resume is None and any(getattr(to, "node", to) in nodes for to in _routes(given))


def fields(update: Any) -> list[tuple[str, Any]]:
    """LangGraph takes a dict, a list of pairs, a dataclass or a model."""
    return list(Command(update=update)._update_as_tuples())


def _is_several(update: Any) -> bool:
    """A node may return a list of commands and other updates."""
    return isinstance(update, list | tuple) and any(isinstance(e, Command | Send) for e in update)


def _routes(command: Command[Any]) -> list[Any]:
    return list(command.goto) if isinstance(command.goto, list | tuple) else [command.goto]


async def _edited(value: Any, edit: Edit) -> Any:
    return rewritten(value, given := read(value), await edit(given))


def _in_form_of(given: Any, before: BaseMessage, after: BaseMessage) -> Any:
    """A text or a pair has no place for a mark, so an edited one becomes a message. So does a dict
    whose other keys were edited, which LangChain gathers in `additional_kwargs`."""
    changes = {name: value for name, value in after if value != getattr(before, name)}
    if not changes:
        return given
    stays = isinstance(given, dict) and "content" in given and "additional_kwargs" not in changes
    return given | changes if stays else after


def _overwrite(value: Any) -> Overwrite | None:
    """It has two forms in JSON. Any other would be no message, and so is an error."""
    match value:
        case {"__overwrite__": inner} | {"type": "__overwrite__", "value": inner}:
            return Overwrite(inner)
    return value if isinstance(value, Overwrite) else None
