"""Rewrites the tables of reference.md from the code: `python docs/update_reference.py`."""

import dataclasses
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from modhost import Grants, Limits
from modhost._base.grants import remedy
from modhost._capabilities.table import capability_named
from modhost_abi.events.calls import CALLS
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.drawings import ELEMENTS
from modhost_abi.events.event import Event
from modhost_abi.events.fields import Shape
from modhost_abi.events.shapes import refusal

PAGE = Path(__file__).with_name("reference.md")

_BLOCK = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_Rows = Iterator[Iterable[str]]


def updated(page: str) -> str:
    return _BLOCK.sub(lambda block: block[1] + _table(_TABLES[block[2]]) + block[3], page)


def _table(rows: list[Iterable[str]]) -> str:
    head, *body = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))


def _field(shape: Shape, name: str) -> str:
    kind = shape.types[name]
    text = name + "?" * (name not in shape.required) + f": {kind}" * (kind != "string")
    return f"**`{text}`**" if name in shape.pinned else f"`{text}`"


def _fields(shape: Shape) -> str:
    return ", ".join(_field(shape, name) for name in shape.types)


def _failure(event: Event) -> str:
    if event.gate:
        return f"`{json.dumps(refusal(event, '…'), ensure_ascii=False)}`"
    return "raises `HookFailed`" if event.feeds_model else "skipped"


def _events(served: bool) -> _Rows:
    yield "Event", "Fields", "Result", "A failed guard", "Notes"
    for event in EVENTS.values():
        if not event.op and event.served == served and not event.name.startswith("classic."):
            notes = {
                "privileged": event.privileged,
                "streams": event.stream,
                "all pinned": event.sealed,
                "refuse before `next`": event.late_refusal_fails,
                f"waits on `$` for {event.await_ms / 1000:,g} s at most": event.await_ms,
                f"{event.budget_ms:g} ms a hook": event.budget_ms,
            }
            yield (
                f"`{event.name}`",
                _fields(event.fields),
                " **or** ".join(map(_fields, event.results)) or "any object",
                _failure(event),
                "; ".join(note for note, holds in notes.items() if holds),
            )


def _classic() -> _Rows:
    yield "A failed guard", "`classic.` events"
    groups: dict[str, list[str]] = {}
    for name, event in EVENTS.items():
        if name.startswith("classic.") and not event.served:
            groups.setdefault(_failure(event), []).append(f"`{name.removeprefix('classic.')}`")
    yield from ((failure, ", ".join(names)) for failure, names in groups.items())


def _answerer(name: str) -> str:
    if name == "ui.ask":
        return "`ask=`"
    if capability_named(name).sealed:
        return "the host"
    if capability_named(name).answer:
        return f"the host, or a {'provider' if EVENTS[CALLS[name].event].op else 'core'}"
    return "a provider" if EVENTS[CALLS[name].event].op else "a core"


def _calls(served: bool) -> _Rows:
    yield "Call", "Its event's fields", "Grant", "Answered by"
    for name, signature in sorted(CALLS.items()):
        event, parameters = EVENTS[signature.event], signature.parameters
        if event.served == served:
            written = (
                each.lstrip(".") + "?" * (each not in parameters.required)
                for each in (parameters.types if event.fields.types else ())
            )
            yield (
                f"`{name}({', '.join(written)})`",
                _fields(event.fields) if event.op else f"see `{event.name}`",
                "" if Grants().allows_call(name) else f"`{remedy(name)[len('Grants(') : -1]}`",
                _answerer(name),
            )


def _settings(kind: type) -> _Rows:
    """Each field of a dataclass, described by the comment on its line."""
    yield "Field", "Default", "Meaning"
    comments = dict(re.findall(r"^ {4}(\w+):.*  # (.*)$", inspect.getsource(kind), re.MULTILINE))
    for field in dataclasses.fields(kind):
        yield f"`{field.name}`", _amount(field.name, field.default), comments.get(field.name, "")


def _amount(name: str, value: object) -> str:
    if type(value) is not int:
        return "empty" if value == () else f"`{value}`"
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if "bytes" in name and value % size == 0:
            return f"{value // size} {unit}"
    return f"{value:,}"


def _elements() -> _Rows:
    yield "Element", "Props"
    for name, element in ELEMENTS.items():
        props = element.props
        listed = (f"`{prop}{'?' * (prop not in props.required)}`" for prop in props.types)
        yield f"`{name}`", ", ".join(listed)


_TABLES = {
    "events": list(_events(served=True)),
    "unserved_events": list(_events(served=False)),
    "classic": list(_classic()),
    "calls": list(_calls(served=True)),
    "unserved_calls": list(_calls(served=False)),
    "grants": list(_settings(Grants)),
    "limits": list(_settings(Limits)),
    "elements": list(_elements()),
}

if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
