"""Tells whether a mod's files may have changed, without reading them again."""

import os
from collections.abc import Iterator
from itertools import islice

from modhost._packages.package import Package
from modhost._packages.trees import SKIPPED

_MOST_PATHS = 20_000
# A file's times come from a clock that moves in steps, so an edit within one step can leave no
# trace. Some file systems step by whole seconds, or two.
_STEP_NS = 20_000_000
_COARSE_STEP_NS = 2_100_000_000

_Facts = tuple[int, int, int, int] | None


class Stamp:
    """The identity, size and times of each file and folder. No program can set back a ctime."""

    def __init__(self, paths: list[str]) -> None:
        self._paths = paths
        self._facts = list(map(_facts, paths))

    def __len__(self) -> int:
        return len(self._paths)

    def holds(self) -> bool:
        """This blocks."""
        return list(map(_facts, self._paths)) == self._facts

    def is_older_than(self, moment_ns: int) -> bool:
        changed = (facts[0] for facts in self._facts if facts is not None)
        return all(ns + (_STEP_NS if ns % 10**9 else _COARSE_STEP_NS) < moment_ns for ns in changed)


def stamp_of(path: str, package: Package, read_at_ns: int) -> Stamp | None:
    """For a package whose reading began at that time. None if no stamp could be trusted."""
    paths = list(islice(_paths(path, package), _MOST_PATHS + 1))
    if len(paths) > _MOST_PATHS:
        return None
    stamp = Stamp(list(dict.fromkeys(paths)))
    return stamp if stamp.is_older_than(read_at_ns) else None


def _paths(path: str, package: Package) -> Iterator[str]:
    yield path
    if os.path.isdir(path):
        # The entry, or the target of a link, may lie in a folder that the walk leaves out.
        yield from (os.path.join(path, name) for name in package.source.files)
        for folder, folders, files in os.walk(path):
            folders[:] = [name for name in folders if name not in SKIPPED]
            yield from (os.path.join(folder, name) for name in (*folders, *files))


def _facts(path: str) -> _Facts:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino
