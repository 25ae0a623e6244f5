"""All of one mod's hooks, checked and indexed once for every session that runs the same code."""

from collections.abc import Iterable, Iterator

import msgspec

from modhost_abi.events.index import MatcherIndex
from modhost_abi.events.matchers import fault
from modhost_abi.events.patterns import selects
from modhost_abi.values import Value, encode
from modhost_abi.wire import large
from modhost_abi.wire.guest import HookSpec
from modhost_abi.wire.records import ChainHook, Excerpt

_MOST_NAMES, _MOST_CHARACTERS = 16, 1024  # Of an excerpt.


class HookTable(list[HookSpec]):
    """In the order of the `on` calls. A set of its hooks is an integer, with one bit for each.
    Nobody may change it once it has been read."""

    def __init__(self, specs: Iterable[HookSpec] = (), text: Value | None = None) -> None:
        """With `text`, the JSON of the specs, it is empty until `reading` has run."""
        super().__init__()
        self.text = text
        self.is_read = text is None
        self.hooks: list[ChainHook] = []
        self.matchers = MatcherIndex()
        self.faults: dict[int, str] = {}  # Why a hook's matcher cannot be registered.
        self.naming_op = self.naming_plugin = 0  # The hooks whose matchers have these keys.
        self._by_pattern: dict[str, int] = {}
        self._by_event: dict[str, int] = {}
        self._reading = self._read()
        for spec in specs:
            self._add(spec)

    def reading(self) -> Iterator[None]:
        """Decode and index its text, in slices. Any number of callers may take turns."""
        while not self.is_read:
            next(self._reading, None)
            yield

    def on(self, event: str) -> int:
        """The hooks whose patterns select this event."""
        if (hooks := self._by_event.get(event)) is None:
            hooks = sum(bits for each, bits in self._by_pattern.items() if selects(each, event))
            if self:  # An empty table may be shared by all tenants, so it must not grow.
                self._by_event[event] = hooks
        return hooks

    def as_json(self) -> Value:
        return self.text or encode(msgspec.to_builtins(list(self)))

    def _read(self) -> Iterator[None]:
        try:
            assert self.text is not None
            for fields in (yield from large.copying(self.text)):
                self._add(msgspec.convert(fields, HookSpec))
                yield
        finally:
            self.is_read = True

    def _add(self, spec: HookSpec) -> None:
        index, matcher = len(self), spec.matcher
        if matcher is not None and (why := fault(matcher)):
            self.faults[index], matcher = why, None
        self.append(spec)
        matched = None if spec.fields is None else (*spec.fields, *(matcher or ()))
        form = spec.decoded, False, spec.patches  # The guest freezes an event as it decodes it.
        excerpts = [_excerpt(names, *form) for names in (spec.fields, matched, None)]
        results = _excerpt(spec.result_fields, spec.decoded, spec.decoded, False)
        kind = spec.generator, spec.catches
        self.hooks.append(
            ChainHook(index, matcher, *kind, (*excerpts,), results, spec.only_returns)
        )
        self.matchers.add(matcher)
        self._by_pattern[spec.pattern] = self._by_pattern.get(spec.pattern, 0) | 1 << index
        self.naming_op |= ("op" in (matcher or ())) << index
        self.naming_plugin |= ("plugin" in (matcher or ())) << index


def _excerpt(names: tuple[str, ...] | None, *form: bool) -> Excerpt | None:
    if names is None or len(names) > _MOST_NAMES or sum(map(len, names)) > _MOST_CHARACTERS:
        return None
    return Excerpt(names, *form)
