"""The two JSON files of a mod's folder."""

import re
from typing import Any, TypeVar

import msgspec
import orjson

from modhost._base.errors import LoadError
from modhost._base.text import printable
from modhost._packages.options import Option
from modhost._packages.text import decode_utf8
from modhost_abi.events.patterns import is_glob, well_formed
from modhost_abi.wire.scan import MANIFEST as MANIFEST
from modhost_abi.wire.scan import Declared

HOOKS = "hooks/hooks.json"

# Spaces, separators, control characters, bidirectional marks and lone surrogates.
NOT_IN_A_NAME = re.compile(
    r"[\s@:/\\\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]+"
)
_LONGEST_NAME = 255
_HOST_NAMES = ("engine", "core", "managed")
_RESERVED_PREFIXES = ("claude-", "anthropic-", "anthropics-", "cc-plugin-")
# Known keys that mean nothing to this host, whatever their shape.
_UNUSED_KEYS = (
    *("$schema", "author", "displayName", "repository", "license", "keywords", "metadata"),
    *("defaultEnabled", "engines", "network", "skills", "commands", "agents", "hooks"),
    *("mcpServers", "lspServers", "outputStyles", "workflows", "settings", "channels"),
    *("experimental", "monitors", "themes", "icon"),
    *("documentationUrl", "supportUrl", "privacyPolicyUrl", "termsOfServiceUrl"),
)

_Shape = TypeVar("_Shape")


class Dependency(msgspec.Struct, frozen=True):
    name: str


class HostKeys(Declared, frozen=True):
    """The manifest's `modhost` key. It decides what is enforced, so a misspelling is an error."""

    observer: bool = False
    guard: bool = False  # Overrules a compiled mod's own declaration.

    def __post_init__(self) -> None:
        if self.observer and self.guard:
            raise ValueError('a mod is either an "observer" or a "guard"; remove one')
        for event in self.events or ():
            if not well_formed(event):
                raise ValueError(f'{event!r:.80} is not an event or a pattern such as "tool.*"')
        for call in self.calls or ():
            if not well_formed(call) or is_glob(call):
                raise ValueError(f'{call!r:.80} is not a noun and a method, such as "store.get"')

    @property
    def uses(self) -> Declared:
        return Declared(*(getattr(self, field) for field in Declared.__struct_fields__))


class Manifest(msgspec.Struct, rename="camel", frozen=True):
    name: str
    version: str | None = None
    description: str | None = None
    homepage: str | None = None
    dependencies: tuple[str | Dependency, ...] = ()
    user_config: dict[str, Option] = {}
    types: str | None = None
    modhost: HostKeys = HostKeys()

    @property
    def reserved_prefix(self) -> str | None:
        """The start of a name that loads, but that validation turns down."""
        return next(filter(self.name.lower().startswith, _RESERVED_PREFIXES), None)


class _HooksFile(msgspec.Struct):
    modules: list[str] = []


def check_name(name: str) -> None:
    """Raise `LoadError` unless a mod may have this name."""
    if not 0 < len(name) <= _LONGEST_NAME:
        raise LoadError(f"a mod's name must have 1 to {_LONGEST_NAME} characters")
    if found := NOT_IN_A_NAME.search(name):
        raise LoadError(
            f"the name {name!r} holds {found[0][0]!r}; use letters, digits and hyphens instead"
        )
    if name in _HOST_NAMES:
        raise LoadError(f"the name {name!r} is the host's own; give the mod another")


def parse_manifest(data: bytes) -> tuple[Manifest, list[str]]:
    """The manifest, and its warnings."""
    raw = parse_object(MANIFEST, data)
    if isinstance(declared := raw.get("userConfig"), dict):
        for key, entry in declared.items():
            _check_option(key, entry)
    manifest = _convert(MANIFEST, raw, Manifest)
    try:
        check_name(manifest.name)
    except LoadError as error:
        raise LoadError(f"{MANIFEST}: {error}") from None
    if manifest.homepage is not None and not re.match(
        r"(?ai)[a-z][a-z\d+.-]*:\S", manifest.homepage
    ):
        raise LoadError(f'{MANIFEST}: "homepage" is not a URL; start it with https://')
    known = {*Manifest.__struct_encode_fields__, *_UNUSED_KEYS}
    warnings = [f"the unknown key {key!r:.80} is ignored" for key in raw if key not in known]
    warnings += [
        f'there is no "{key}"; add one'
        for key in ("version", "description", "author")
        if not raw.get(key)
    ]
    return manifest, [f"{MANIFEST}: {warning}" for warning in warnings]


def parse_modules(data: bytes) -> list[str]:
    return parse_as(HOOKS, data, _HooksFile).modules


def parse_as(file: str, data: bytes, shape: type[_Shape]) -> _Shape:
    return _convert(file, parse_object(file, data), shape)


def _check_option(key: str, entry: object) -> None:
    # One at a time, because msgspec's errors do not say which key of a mapping is at fault.
    where = f"{MANIFEST}: userConfig {key!r:.80}"
    if not (key.isascii() and key.isidentifier()):
        raise LoadError(f"{where}: use letters, digits and underscores, and no digit first")
    _convert(where, entry, Option)


def parse_object(file: str, data: bytes) -> dict[str, Any]:
    try:
        raw = orjson.loads(decode_utf8(file, data))
    except orjson.JSONDecodeError as error:
        raise LoadError(
            f"{file}: line {error.lineno}, column {error.colno}: {error.msg}; "
            "write strict JSON, with no comments or trailing commas"
        ) from None
    if not isinstance(raw, dict):
        raise LoadError(f"{file}: it must hold a JSON object")
    return raw


def _convert(where: str, raw: object, shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.convert(raw, shape)
    except msgspec.ValidationError as error:
        raise LoadError(f"{where}: {printable(str(error)[:300])}") from None
