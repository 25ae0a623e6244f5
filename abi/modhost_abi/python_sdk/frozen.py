"""Deeply read-only dicts and lists, and their decoding from JSON."""

import json
import marshal
from collections.abc import Callable
from typing import Any, NoReturn

# A value as it came: JSON, or fields that the host has decoded, if they are large in batches.
Text = str | dict[str, Any] | tuple[str, list[Any]]
_Scanner = Callable[[str, int], tuple[Any, int]]


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("this value is read-only; change a copy, as in next({**e, 'key': value})")


class FrozenDict(dict[str, Any]):
    """A read-only dict. `copy.copy` and `copy.deepcopy` give plain ones."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    """A read-only list. `copy.copy` and `copy.deepcopy` give plain ones."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return list, (list(self),)


class Record(FrozenDict):
    """Fields that read as attributes or as items. An optional one that is absent reads None."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name in self or name in type(self).__annotations__:
            return self.get(name)
        raise AttributeError(f"{type(self).__name__} has no field {name!r}")


def _freeze_list(items: list[Any]) -> FrozenList:
    return FrozenList([_freeze_list(item) if type(item) is list else item for item in items])


def _freeze_dict(fields: dict[str, Any]) -> FrozenDict:
    for key, item in fields.items():
        if type(item) is list:
            fields[key] = _freeze_list(item)
    return FrozenDict(fields)


def _scanner(object_hook: Callable[[dict[str, Any]], Any] | None) -> _Scanner:
    # The scanner alone takes half the time of `json.loads`.
    scan: _Scanner = vars(json.JSONDecoder(object_hook=object_hook))["scan_once"]
    return scan


scan_plain = _scanner(None)
_scan_listless = _scanner(FrozenDict)
_scan_frozen = _scanner(_freeze_dict)


def decode(text: Text) -> Any:
    """Decode a plain value. The empty text is None."""
    if isinstance(text, str):
        return scan_plain(text, 0)[0] if text else None
    return text if isinstance(text, dict) else _joined(*text)


def _joined(opening: str, pieces: list[Any]) -> Any:
    if opening == '"':
        return "".join(map(marshal.loads, pieces))
    data: Any = [] if opening == "[" else {}
    add = data.extend if opening == "[" else data.update
    for piece in pieces:
        if type(piece) is bytes:
            add(marshal.loads(piece))
        else:
            key, item = piece
            item = _joined(*item) if type(item) is tuple else item
            add([item] if opening == "[" else {key: item})
    return data


def decode_frozen(text: str) -> Any:
    if "[" not in text:
        return _scan_listless(text, 0)[0]
    value = _scan_frozen(text, 0)[0]
    return _freeze_list(value) if type(value) is list else value
