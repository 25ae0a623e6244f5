"""Measures what mods add to a value that a framework will walk on the event loop, in one go."""

from typing import Any

from modhost._base.pacing import pause

MANY_VALUES = 4096  # Past this a value is slow to walk: Pydantic AI takes about 4 µs for each.
_KEY_CHARACTERS = 64
_CONTAINERS = dict, list, tuple


class Outgrown(Exception):
    """The text is for a model or a client."""

    def __init__(self, most: int, factor: int = 1) -> None:
        times = f"{factor} times " if factor > 1 else ""
        super().__init__(f"mods added more values than {times}Limits.added_values ({most:,})")


def outgrows(edited: Any, original: Any, most: int) -> bool:
    """Whether `edited` has over `most` values more than twice those of `original`. So a field may
    be added to each of any number of rows. The check itself stops at that size."""
    if edited is original or _count(edited, most) <= most:
        return False
    most += 2 * _count(original, None)
    return _count(edited, most) > most


def _count(value: Any, most: int | None) -> int:
    count, waiting = 0, [value] if type(value) in _CONTAINERS else []
    while waiting:
        count += len(items := waiting.pop())
        if most is not None and count > most:
            break
        values = items
        if type(items) is dict:  # A validator repeats a key in its complaints, so long ones count.
            count += sum(len(key) // _KEY_CHARACTERS for key in items if type(key) is str)
            values = items.values()
        waiting += [item for item in values if type(item) in _CONTAINERS and item]
        if not len(waiting) % 64:
            pause()
    return count
