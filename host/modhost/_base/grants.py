"""What a mod is allowed to do."""

import dataclasses
import ipaddress
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

_SESSION_FACTS = (
    *("id", "context", "cwd", "root", "model", "turns", "usage"),
    *("version", "surface", "surfaces"),
)
_DEFAULT_CALLS = (
    *("store.*", "state.*", "clock.*", "ui.*"),
    *("command.register", "command.list", "tool.register", "tool.list"),
    *(f"session.{fact}" for fact in _SESSION_FACTS),
)
# The calls that are granted by a scope and not by name, with the field that holds it.
_SCOPES = {
    "fs.read": "fs_read",
    "fs.list": "fs_read",
    "fs.exists": "fs_read",
    "fs.stat": "fs_read",
    "fs.write": "fs_write",
    "http.fetch": "http",
    "process.run": "process",
    "process.spawn": "process",
    "env.get": "env",
    "env.set": "env",
    "tool.call": "tools",
}
_FOLDERS = ("fs_read", "fs_write")

_DOTTED = r"\*|[^\s*!.]+(\.[^\s*.]+)*(\.\*)?"
_PREFIX = r"\*|[^\0*]+\*?"
_PATH = r"[^\0]+"
_HOST = r"(?a)(?P<host>\*|(\*\.)?[\w-]+(\.[\w-]+)*\.?|\[[0-9A-Fa-f:.]+\])(:(?P<port>\d{1,5}))?"
# For each list: the form of an entry, an example, and the form in words.
_ENTRIES = {
    "calls": (_DOTTED, "shop.price", 'a name, a noun or "noun.*"'),
    "fs_read": (_PATH, "/path/to/folder", "a folder"),
    "fs_write": (_PATH, "/path/to/folder", "a folder"),
    "http": (
        _HOST,
        "api.example.com",
        'an ASCII host with no scheme or path, such as "*.example.com" or "[::1]:8080"',
    ),
    "process": (r"[^\0/]+|/[^\0]+", "program", "a program's name or absolute path"),
    "env": (_PREFIX, "NAME", 'a name or "PREFIX*"'),
    "tools": (_PREFIX, "ToolName", 'a name or "prefix*"'),
    "events": (_DOTTED, "prompt.compose", 'an event or "prefix.*"'),
    "only_events": (_DOTTED, "tool.call", 'an event or "prefix.*"'),
}


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Grants:
    """A mod's authority, on top of what every mod has: `store`, `state`, `clock`, `ui`,
    registering commands and tools, and the session's plain facts. `"*"` in a list of names,
    hosts or programs stands for all of them."""

    calls: Sequence[str] = ()  # Other calls: `shop.price`, or all of a noun as `model`.
    fs_read: Sequence[str | os.PathLike[str]] = ()  # Folders that it may read.
    fs_write: Sequence[str | os.PathLike[str]] = ()  # Folders that it may write and read.
    http: Sequence[str] = ()  # Hosts: `api.example.com`, `*.example.com`, `localhost:8080`.
    process: Sequence[str | os.PathLike[str]] = ()  # Programs, by name on PATH or absolute path.
    env: Sequence[str] = ()  # Variables that it may read, set or give to a child.
    tools: Sequence[str] = ()  # Tools that it may run with `$.tool.call`.
    events: Sequence[str] = ()  # Privileged events that it may hook from the `user` tier.
    only_events: Sequence[str] | None = None  # If given, it may hook nothing else.
    intercept: bool = False  # It hears other user mods' `$` calls, presses and inputs.
    loosen: bool = False  # It may loosen a `tool.check` decision.
    rewrite: bool = True  # False lets it pass on or refuse, but change no event or result.
    defaults: bool = True  # False takes away what every mod has.
    allow_ungranted: bool = False  # Load it even if it uses more; those calls reject.

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            if field.name not in _ENTRIES:
                if not isinstance(given, bool):
                    raise TypeError(f"Grants.{field.name} must be true or false, not {given!r}")
            elif not (given is None and field.name == "only_events"):
                object.__setattr__(self, field.name, _checked_list(field.name, given))
        for entry in self.calls:
            covered = [name for name in _SCOPES if _covers([entry], name)]
            idle = covered and not any(map(self.allows_call, covered))
            if idle and entry not in ("*", "tool", "tool.*"):
                raise ValueError(
                    f"Grants.calls holds {entry!r}, which is granted by its scope instead: "
                    f"use {remedy(covered[0])}"
                )

    @classmethod
    def everything(cls) -> Self:
        """Every grant there is. Meant for tests, where stubs answer the calls."""
        every = ("*",)
        return cls(
            calls=every,
            fs_write=("/",),
            http=every,
            process=every,
            env=every,
            tools=every,
            events=every,
            intercept=True,
            loosen=True,
        )

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file whose keys are the fields above; its relative paths start at its folder.

        Raises `OSError` if it cannot be read, and `ValueError` for anything wrong inside it.
        """
        import tomllib  # Here, since a host imports this module before it can start a worker.

        file = Path(path)
        try:
            table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            _check_keys(table, [field.name for field in dataclasses.fields(cls)])
            return cls(**_anchored(table, file.absolute().parent))
        except UnicodeDecodeError:
            raise ValueError(f"{file}: the text is not UTF-8; save it as UTF-8") from None
        except (TypeError, ValueError) as error:
            raise ValueError(f"{file}: {error}") from None

    @property
    def reaches_files(self) -> bool:
        """Whether it has any use for the server's real paths."""
        return bool(self.fs_read or self.fs_write or self.process)

    def allows_call(self, name: str) -> bool:
        """Whether `$.<name>` may be called at all. A scope is checked again on each call."""
        if field := _SCOPES.get(name):
            return bool(getattr(self, field) or (field == "fs_read" and self.fs_write))
        return (self.defaults and _is_default(name)) or _covers(self.calls, name)

    def allows_env(self, name: str) -> bool:
        return _lists(self.env, name)

    def allows_tool(self, name: str) -> bool:
        return _lists(self.tools, name)

    def allows_event(self, name: str, privileged: bool) -> bool:
        if self.only_events is not None and not _covers(self.only_events, name):
            return False
        return not privileged or _covers(self.events, name)

    def allows_host(self, host: str, port: int, *, exactly: bool = False) -> bool:
        """Whether `host` is granted on `port`. With `exactly`, wildcards do not count."""
        host = _canonical(host)
        for entry in self.http:
            parts = re.fullmatch(_HOST, entry)
            if not parts or int(parts["port"] or port) != port:
                continue
            granted = _canonical(parts["host"])
            if granted.startswith("*"):
                if not exactly and host.endswith(granted[1:]):
                    return True
            elif granted == host:
                return True
        return False


def remedy(call_or_event: str, *, event: bool = False, scope: str | None = None) -> str:
    """The grant to add, as Python. `scope` is the folder, host or name, where that is known."""
    if event:
        field, entry = "events", call_or_event
    elif call_or_event in _SCOPES:
        field = _SCOPES[call_or_event]
        entry = scope or _ENTRIES[field][1]
    else:
        field, entry = "calls", call_or_event
    return f"Grants({field}=[{json.dumps(entry, ensure_ascii=not entry.isprintable())}])"


@lru_cache(256)
def _is_default(name: str) -> bool:
    return _covers(_DEFAULT_CALLS, name)


def _covers(patterns: Iterable[str], name: str) -> bool:
    return any(
        pattern in ("*", name) or name.startswith(pattern.removesuffix(".*") + ".")
        for pattern in patterns
    )


def _lists(entries: Iterable[str], name: str) -> bool:
    return any(
        name.startswith(entry[:-1]) if entry.endswith("*") else name == entry for entry in entries
    )


def _canonical(host: str) -> str:
    if ":" in host:
        return str(ipaddress.IPv6Address(host.strip("[]")))
    return host.lower().removesuffix(".")


def _checked_list(field: str, given: object) -> tuple[str, ...]:
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        example = os.fspath(given) if isinstance(given, str | os.PathLike) else _ENTRIES[field][1]
        raise TypeError(f"Grants.{field} must be a list, such as [{example!r}], not {given!r}")
    return tuple(_checked_entry(field, entry) for entry in given)


def _checked_entry(field: str, entry: object) -> str:
    form, _, wanted = _ENTRIES[field]
    if isinstance(entry, os.PathLike):
        entry = os.fspath(entry)
    complaint = f"Grants.{field} holds {entry!r}; each entry must be {wanted}"
    if not isinstance(entry, str):
        raise TypeError(complaint)
    if field == "http" and entry.count(":") > 1 and "[" not in entry:
        entry = f"[{entry}]"
    if not (parts := re.fullmatch(form, entry)):
        raise ValueError(complaint)
    if field == "http":
        try:
            _canonical(parts["host"])
        except ValueError:
            raise ValueError(complaint) from None
    # Fixed now, so that a later change of directory cannot move the grant.
    return os.path.abspath(os.path.expanduser(entry)) if field in _FOLDERS else entry


def _check_keys(table: Mapping[str, object], known: list[str]) -> None:
    for key in table:
        if key not in known:
            import difflib

            close = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
            raise ValueError(f"{key!r} is not a grant; {hint}")


def _anchored(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    def anchor(field: str, entry: object) -> object:
        if isinstance(entry, str) and entry and (field in _FOLDERS or "/" in entry):
            return folder / os.path.expanduser(entry)
        return entry

    return table | {
        field: [anchor(field, entry) for entry in table[field]]
        for field in (*_FOLDERS, "process")
        if isinstance(table.get(field), list)
    }
