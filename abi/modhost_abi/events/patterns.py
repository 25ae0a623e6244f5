"""Which events a hook's pattern selects. Standard library only: the Python guest runs it too."""

import re

_SEGMENT = r"[^\s.*!]+"
_PATTERN = re.compile(rf"\*|!?{_SEGMENT}(?:\.{_SEGMENT})*\.(?:\*|{_SEGMENT})")


def well_formed(pattern: str) -> bool:
    """Is this a dotted name, `*`, `prefix.*`, or `!` before a name or a prefix glob?"""
    return _PATTERN.fullmatch(pattern) is not None


def is_glob(pattern: str) -> bool:
    """Is this anything but one exact name?"""
    return pattern.endswith("*") or pattern.startswith("!")


def selects(pattern: str, name: str) -> bool:
    """Does a hook on `pattern` hear the event `name`? Telemetry has to be asked for by name."""
    if pattern == "*":
        return not name.startswith("telemetry.")
    if pattern.startswith("!"):
        return selects("*", name) and not _names(pattern[1:], name)
    return _names(pattern, name)


def _names(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith(".*") else name == pattern
