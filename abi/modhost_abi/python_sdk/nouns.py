"""The methods of `api` as calls to the host, and the table of them that `engine.create` builds."""

import keyword
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from modhost_abi.python_sdk import wire
from modhost_abi.python_sdk.channel import Channel, current_run
from modhost_abi.python_sdk.errors import HooksTypeError
from modhost_abi.python_sdk.frozen import Text, decode
from modhost_abi.python_sdk.pending import Pending, Signal, Stream

_UNANSWERED = frozenset({"ui.log", "ui.toast", "ui.status", "ui.notice", "ui.invalidate"})
# The host cannot tell the object of their keywords from a value that is an object.
_VALUE_PLACES = {"store.set": 2, "state.set": 2, "store.compareAndSet": 3}


class Cell(dict[str, Any]):
    """What `api.state.get` gives. Until the cell is written it has no "value", which reads None."""

    __slots__ = ()

    def __missing__(self, key: str) -> None:
        if key != "value":
            raise KeyError(key)


def _read_cell(text: Text) -> Any:
    cell = decode(text)
    return Cell(cell) if type(cell) is dict else cell


_KINDS: Mapping[str, Callable[[Channel], Pending[Any]]] = {
    "process.spawn": Stream,
    "state.get": partial(Pending, read=_read_cell),
}


class Method:
    """`api.noun.method`. Keyword arguments travel as one trailing object; a Python keyword
    takes a trailing underscore, as in `api.fs.read(path, as_="bytes")`."""

    def __init__(self, channel: Channel, name: str) -> None:
        self.name = name
        self._channel = channel
        self._quoted = wire.quote(name)
        self._what = f"the arguments of api.{name}"
        self._answered = name not in _UNANSWERED
        self._kind = _KINDS.get(name, Pending)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        channel = self._channel
        if options:
            if len(arguments) < (place := _VALUE_PLACES.get(self.name, 0)):
                nth = "second" if place == 2 else "third"
                raise HooksTypeError(f"api.{self.name} takes the value {nth}, without a keyword")
            arguments += ({_unescape(key): value for key, value in options.items()},)
        signal = None
        if arguments and type(last := arguments[-1]) is dict and type(last.get("signal")) is Signal:
            rest = dict(last)
            signal = rest.pop("signal")
            arguments = (*arguments[:-1], rest) if rest else arguments[:-1]
        text = channel.encode(arguments, self._what)
        pending = self._kind(channel)
        if signal and signal.aborted:
            pending.close()
            return pending
        if self._answered:
            pending._id = channel.expect(pending)
            if signal:
                signal._govern(pending)
        else:
            pending._done = True
        channel.emit(f'["call",{current_run.get()},{pending._id},{self._quoted},{text}]')
        return pending


def _unescape(key: str) -> str:
    return key[:-1] if key.endswith("_") and keyword.iskeyword(key[:-1]) else key


class Table(dict[str, Any]):
    """A dict whose items also read as attributes. They come first: `base.store.get` is an item."""

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in self else super().__getattribute__(name)


def read_table(channel: Channel, text: Text) -> Table:
    return Table(
        (noun, Table((name, Method(channel, f"{noun}.{name}")) for name in methods))
        for noun, methods in decode(text).items()
    )


def write_table(table: object, give: Callable[[Callable[..., Any]], int]) -> object:
    """Replace each function by a handle from `give`, and each method from `next` by True."""
    if not isinstance(table, Mapping):
        return table
    written: dict[str, dict[str, int]] = {}
    for noun in table:
        methods = table[noun]
        if not isinstance(methods, Mapping) or not all(callable(methods[key]) for key in methods):
            raise TypeError(f"the noun {noun!r} must be a dict of functions")
        written[noun] = {}
        for name in methods:
            method = methods[name]
            unchanged = isinstance(method, Method) and method.name == f"{noun}.{name}"
            written[noun][name] = unchanged or give(method)
    return written
