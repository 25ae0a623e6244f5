"""Shows any Python value to mods as JSON, and carries the originals through what they edit."""

import base64
import io
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any

import msgspec
import orjson

from modhost._base.errors import InvalidValue
from modhost._base.pacing import paced, pause
from modhost._tools.objects import field_names, with_fields
from modhost_abi.events.fields import same
from modhost_abi.values import MAX_INTEGER

OMITTED: Any = object()  # As the original of a `Shown`: the key goes unless mods change its value.
_AMBIGUOUS: Any = object()
_MOST_SORTED_BYTES = 256 << 10


@dataclass(frozen=True, slots=True)
class Shown:
    """Stands in for `original`, as a tool's output or anywhere in its lists and dicts.

    Mods see `form`. If they leave it alone, `original` comes out. Otherwise `rebuild(edited)` does,
    where `edited` has the original objects in every part of `form` that they did not change.
    For a large edit it may run twice, and in a thread, so it must only make its result.
    """

    original: Any
    form: Any
    rebuild: Callable[[Any], Any] = lambda edited: edited
    _: KW_ONLY
    is_error: bool = False  # For a whole output: the call failed, and `form` says how.


class View:
    """`shown` is JSON-shaped. Models and dataclasses become objects. Dates, bytes, integers past
    2**53, NaN and whatever else JSON lacks become text.

    A pydantic model is shown as it is sent, with its aliases and serialisers, unless it is among
    `arguments`, which a tool reads as Python objects.
    """

    def __init__(self, value: object, *, arguments: bool = False) -> None:
        self._value = value
        self._arguments = arguments
        # By the id of each object that JSON lacks: the object, its next form, and what mods see.
        self._objects: dict[int, tuple[Any, Any, Any]] = {}
        self._stand_ins = 0
        self._earlier: Sequence[View] = ()
        self._holders: set[int] = set()  # The ids of the containers that have a `Shown` inside.
        try:
            self.shown = self._show(value)
        except RecursionError:
            raise InvalidValue("a tool's value is nested too deeply, or holds itself") from None

    @property
    def has_stand_ins(self) -> bool:
        return self._stand_ins > 0

    def original(self) -> Any:
        return self._unwrapped(self._value)

    def merged(self, edited: Any, earlier: Sequence["View"] = ()) -> Any:
        """`edited`, with the original object wherever a part was left alone. It may also hold parts
        of `earlier` values, as when a mod joins the pages that a tool gave."""
        pages: list[Any] = [view._value for view in (*earlier, self)]
        if earlier and {type(edited), *map(type, pages)} == {list} and len(edited) > len(pages[-1]):
            # Only their order tells rows apart that look the same.
            return View([row for page in pages for row in page]).merged(edited)
        self._earlier = earlier
        return self._restored(self._value, self.shown, edited)

    def _show(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return _text(value)
        if value is None or kind is bool or (kind is int and abs(value) <= MAX_INTEGER):
            return value
        if kind is float and math.isfinite(value):
            return value
        shown: Any
        stand_ins = self._stand_ins
        if kind is list or kind is tuple:
            shown = [self._show(item) for item in paced(value)]
        elif kind is dict:
            shown = {}
            for key, item in paced(value.items()):
                name = _text(key) if type(key) is str else _text(str(self._show(key)))
                while name in shown:  # 1 and "1" are two keys, and neither may hide the other.
                    name += "_"
                shown[name] = self._show(item)
        else:
            self._stand_ins += kind is Shown
            if (known := self._objects.get(id(value))) is not None:
                return known[2]
            form = _form(value, self._arguments)
            self._objects[id(value)] = value, form, (shown := self._show(form))
            return shown
        if self._stand_ins > stand_ins:
            self._holders.add(id(value))
        return shown

    def _unwrapped(self, value: Any) -> Any:
        kind = type(value)
        if kind is Shown:
            return value.original
        # The arguments' containers are made anew for each run, so that a tool may change them.
        if kind not in (dict, list, tuple) or not (self._arguments or id(value) in self._holders):
            return value
        if kind is not dict:
            return kind(map(self._unwrapped, paced(value)))
        parts = ((key, self._unwrapped(item)) for key, item in paced(value.items()))
        return {key: part for key, part in parts if part is not OMITTED}

    def _restored(self, original: Any, shown: Any, edited: Any) -> Any:
        if same(shown, edited):
            return self._unwrapped(original)
        if (known := self._objects.get(id(original))) is not None:
            form = self._restored(known[1], shown, edited)
            if type(original) is Shown:
                return original.rebuild(form)
            return self._as_object(original, shown, edited, form)
        if type(original) is dict and type(edited) is dict:
            parts, restored = dict(zip(shown, original.items(), strict=True)), {}
            # JavaScript sorts keys that look like integers, so those that stay keep their order.
            staying = (name for name in shown if name in edited)
            for name in (next(staying) if each in parts else each for each in paced(edited)):
                item = edited[name]
                if name not in parts:
                    restored[name] = self._moved(item, name)
                elif (part := self._restored(parts[name][1], shown[name], item)) is not OMITTED:
                    restored[parts[name][0]] = part
            return restored
        if type(original) in (list, tuple) and type(edited) is list:
            return type(original)(
                self._moved(item) if at is None else self._restored(original[at], shown[at], item)
                for item, at in zip(paced(edited), _places(shown, edited), strict=True)
            )
        return self._moved(edited)

    def _as_object(self, original: Any, shown: Any, edited: Any, form: Any) -> Any:
        """A copy of `original` if one reads exactly as `edited` does, and otherwise `form`."""
        with suppress(AttributeError, TypeError, ValueError):
            if getattr(original, "__pydantic_root_model__", False):
                root = self._with_attributes(
                    original, {"root": shown}, {"root": edited}, {"root": form}
                )
                made = with_fields(original, root)
            elif type(form) is list and isinstance(original, tuple | set | frozenset):
                made = getattr(original, "_make", type(original))(form)
            elif type(shown) is type(form) is dict and not isinstance(original, Mapping):
                form = self._with_attributes(original, shown, edited, form)
                names = field_names(original, by_alias=not self._arguments)
                changed = (
                    key
                    for key in paced(form)
                    if key not in shown or not same(shown[key], edited[key])
                )
                made = with_fields(original, {names.get(key, key): form[key] for key in changed})
            else:
                return form
            if serializer := getattr(made, "__pydantic_serializer__", None):
                serializer.to_python(made, warnings="error")
            if isinstance(made, Set) or same(View(made, arguments=self._arguments).shown, edited):
                return made
        return form

    def _with_attributes(self, original: Any, shown: Any, edited: Any, form: Any) -> dict[str, Any]:
        """A model's form is all JSON. This puts its own objects back where they read the same."""
        parts = dict(form)
        for key, name in field_names(original, by_alias=not self._arguments).items():
            if key in parts and key in shown:
                with suppress(InvalidValue):
                    view = View(getattr(original, name), arguments=self._arguments)
                    if same(view.shown, shown[key]):
                        parts[key] = view.merged(edited[key])
        return parts

    def _moved(self, edited: Any, key: str = "") -> Any:
        """A part that has no place in the original may still hold its long integers and objects."""
        if not self._movable:
            return edited
        if type(edited) is list:
            return [self._moved(item, key) for item in paced(edited)]
        if type(edited) not in (str, dict):
            return edited
        text = _canonical(edited)
        for name in (key, None):
            if (found := self._movable.get((name, text), _AMBIGUOUS)) is not _AMBIGUOUS:
                return found
        if type(edited) is str:
            return edited
        return {name: self._moved(item, name) for name, item in paced(edited.items())}

    @cached_property
    def _movable(self) -> dict[tuple[str | None, bytes], Any]:
        """By the key that each lay under (or None, for any), and by what mods saw of it."""
        found: dict[tuple[str | None, bytes], Any] = {}
        views = [*self._earlier, self]
        objects = [known for view in views for known in paced(view._objects.values())]
        numbers = {shown for value, _, shown in objects if type(value) is int}

        def visit(value: Any, shown: Any, key: str) -> None:
            known = view._objects.get(id(value))
            if type(shown) is str:
                movable = shown in numbers and type(value) in (int, str)
            else:
                movable = known is not None and type(shown) is dict and value is not view._value
            if movable and (original := view._unwrapped(value)) is not OMITTED:
                for place in ((key, text := _canonical(shown)), (None, text)):
                    first = found.setdefault(place, original)
                    if first is not original and (type(shown) is dict or first != original):
                        found[place] = _AMBIGUOUS
            if known is not None and type(value) is not int:
                visit(known[1], shown, key)
            elif type(value) is dict:
                for item, (name, part) in zip(value.values(), paced(shown.items()), strict=True):
                    visit(item, part, name)
            elif type(value) in (list, tuple):
                for item, part in zip(value, paced(shown), strict=True):
                    visit(item, part, key)

        for view in views if objects else ():
            visit(view._value, view.shown, "")
        return found


def _canonical(shown: Any) -> bytes:
    """A large value keeps its order of keys, since sorting them cannot be paused."""
    if len(text := orjson.dumps(shown)) <= _MOST_SORTED_BYTES and type(shown) in (dict, list):
        text = orjson.dumps(shown, option=orjson.OPT_SORT_KEYS)
    if len(text) > 4096:
        pause()
    return memoryview(text).tobytes()  # Each of orjson's own takes 4 KB, however short it is.


def _places(shown: list[Any], edited: list[Any]) -> list[int | None]:
    """Where in `shown` each item of `edited` came from. A mod may drop, add and reorder items."""
    by_text: defaultdict[bytes, deque[int]] = defaultdict(deque)
    for place, item in enumerate(paced(shown)):
        by_text[_canonical(item)].append(place)
    places = [
        each.popleft() if (each := by_text.get(_canonical(item))) else None
        for item in paced(edited)
    ]
    free = dict.fromkeys(sorted(set(range(len(shown))) - set(places)))
    # A changed row is known by the fields that it shares with exactly one of those that are left.
    owners: dict[tuple[str, bytes], int | None] = {}
    for place in paced(free):
        for field in _fields(shown[place]):
            owners[field] = None if field in owners else place
    for index, item in enumerate(paced(edited)):
        if free and places[index] is None:
            votes = Counter(at for field in _fields(item) if (at := owners.get(field)) in free)
            if votes:
                places[index] = best = votes.most_common(1)[0][0]
                del free[best]
    if places.count(None) != len(free):
        return places
    rest = iter(free)
    return [next(rest) if place is None else place for place in paced(places)]


def _fields(item: Any) -> Iterator[tuple[str, bytes]]:
    for key, part in paced(item.items()) if type(item) is dict else ():
        yield key, _canonical(part)


def _form(value: Any, argument: bool) -> Any:
    """One step from an object toward JSON."""
    if type(value) is Shown:
        return value.form
    if type(value) in (int, float) or isinstance(value, type):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, str):
        return list(value)
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        raise InvalidValue("mods cannot see into an iterator; have the tool return a list")
    if not argument and (serializer := getattr(value, "__pydantic_serializer__", None)):
        with suppress(ValueError):  # It holds bytes that are not text, so it has no JSON form.
            return serializer.to_python(value, mode="json", by_alias=True, fallback=_unknown)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return msgspec.to_builtins(value, enc_hook=_unknown)


def _unknown(value: Any) -> object:
    if isinstance(value, float):
        return float(value)
    return int(value) if isinstance(value, int) else str(value)


def _text(text: str) -> str:
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
