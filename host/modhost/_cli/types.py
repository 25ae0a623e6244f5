"""`modhost types`: editor types for TypeScript, of which the catalogue gives the tables."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from modhost._cli.common import say
from modhost_abi.events.calls import CALLS, object_shape
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.drawings import ELEMENTS
from modhost_abi.events.event import Event
from modhost_abi.events.fields import Shape
from modhost_abi.wire.scan import TEXT_SUFFIXES

_TEMPLATES = Path(__file__).with_name("templates") / "types"
_KINDS = {"object": "Fields", "array": "any[]"}
_ANY_OTHER = "[field: string]: any"
# A tool's arguments sit beside these events' own fields, and `classic.*` lists only shared ones.
_OPEN_EVENTS = ("tool.call", "tool.run", "classic.")


@click.command("types")
@click.argument(
    "folder",
    metavar="[DIR]",
    default=".",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
def command(folder: Path) -> None:
    """Write editor types for a TypeScript or JavaScript mod.

    It replaces modhost.d.ts, and adds a tsconfig.json if there is none.
    """
    for path in write_types(folder):
        say(f"Wrote {path}.")


def write_types(folder: Path) -> list[Path]:
    declarations = _template("modhost.d.ts").replace("@CATALOGUE@", "\n  ".join(_catalogue()))
    for suffix in TEXT_SUFFIXES:
        declarations += (
            f"declare module '*{suffix}' {{ const text: string; export default text }}\n"
        )
    files = {folder / "modhost.d.ts": declarations}
    if not (folder / "tsconfig.json").exists():
        files[folder / "tsconfig.json"] = _template("tsconfig.json")
    for path, text in files.items():
        path.write_text(text, encoding="utf-8")
    return list(files)


def _template(name: str) -> str:
    return (_TEMPLATES / f"{name}.template").read_text(encoding="utf-8")


def _catalogue() -> Iterator[str]:
    events = EVENTS.values()
    yield f"type StreamingEvent = {_union(each.name for each in events if each.stream)}"
    yield f"type TestedEvent = {_union(each.name for each in events if not each.op)}"
    yield from _block("interface Events", (f"'{each.name}': {_fields(each)}" for each in events))
    yield from _block("interface Results", (f"'{each.name}': {_result(each)}" for each in events))
    props = (f"{name}: {_object(element.props)}" for name, element in ELEMENTS.items())
    yield from _block("interface Props", props)
    nouns: dict[str, list[str]] = {}
    for name in sorted(CALLS):
        nouns.setdefault(name.partition(".")[0], []).append(_method(name))
    members = (line for noun, methods in nouns.items() for line in _block(f"{noun}:", methods))
    yield from _block("interface Calls", members)


def _block(head: str, lines: Iterable[str]) -> Iterator[str]:
    yield head + " {"
    yield from (f"  {line}" for line in lines)
    yield "}"


def _union(names: Iterable[str]) -> str:
    return " | ".join(f"'{name}'" for name in names)


def _type(kind: str, list_prefix: str = "") -> str:
    """From the notation of `fields.py`."""
    choices = (
        f"{_type(each[:-2])}[]" if each.endswith("[]") else _KINDS.get(each, each)
        for each in kind.split("|")
    )
    return " | ".join(list_prefix * each.endswith("[]") + each for each in choices)


def _object(shape: Shape, *more: str, list_prefix: str = "readonly ") -> str:
    members = [
        f"{name}{'?' * (name not in shape.required)}: {_type(kind, list_prefix)}"
        for name, kind in shape.types.items()
    ]
    return f"{{ {'; '.join([*members, *more])} }}"


def _fields(event: Event) -> str:
    if event.name.startswith(_OPEN_EVENTS) or not (event.fields.types or event.op):
        return _object(event.fields, _ANY_OTHER)
    return _object(event.fields)


def _result(event: Event) -> str:
    """Each alternative lacks the fields of the others, so that testing one narrows the result."""
    names = dict.fromkeys(name for shape in event.results for name in shape.types)
    alternatives = []
    for shape in event.results:
        lacking = (f"{name}?: undefined" for name in names if name not in shape.types)
        alternatives.append(_object(shape, *lacking, _ANY_OTHER, list_prefix=""))
    return " | ".join(alternatives) or "Fields"


def _method(name: str) -> str:
    signature = CALLS[name]
    event, parameters = EVENTS[signature.event], []
    for parameter, kind in signature.parameters.types.items():
        required = parameter in signature.parameters.required
        choices = _type(kind, "readonly ")
        if (shape := object_shape(name, parameter)) is not None:
            choices = choices.replace("Fields", _object(shape, "signal?: AbortSignal"))
            required = required or bool(shape.required)
        parameters.append(f"{parameter.lstrip('.')}{'?' * (not required)}: {choices}")
    value = f"ValueOf<'{name}'>" if event.op else f"ValueOf<'{name}', ResultOf<'{event.name}'>>"
    if signature.void:
        gives = "void"
    else:
        gives = f"Stream<Fields, {value}>" if event.stream else f"Promise<{value}>"
        parameters.append("waiting?: Abortable")
    return f"{name.partition('.')[2]}({', '.join(parameters)}): {gives}"
