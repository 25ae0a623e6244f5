"""Reads a bundle's source map, so that messages can name the author's files and lines."""

import base64
import posixpath
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import msgspec

from modhost_abi.wire.scan import Problem, ScannedHook
from modhost_worker.javascript.prepare.syntax import Edit, File

_COMMENT = re.compile(rb"^//[#@] sourceMappingURL=(\S+)\s*\Z", re.MULTILINE)
_DIGITS = {
    digit: value
    for value, digit in enumerate(
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
    )
}
_LONGEST_NUMBER_BITS = 35


Origins = dict[str, list[Any]]


class _Map(msgspec.Struct, rename="camel"):
    sources: list[str | None]
    mappings: str
    source_root: str | None = None


def origins(file: File, edits: list[Edit], files: Mapping[str, bytes]) -> Origins | None:
    """For the guest: `sources`, and for each of the file's `lines` a flat list of column,
    source and line. None if there is no usable map, which leaves tracebacks to name the bundle."""
    path = file.path
    if not (comment := _COMMENT.search(files[path])):
        return None
    url, folder = comment[1].decode(errors="replace"), posixpath.dirname(path)
    try:
        if url.startswith("data:"):
            content = base64.b64decode(url.partition(",")[2])
        else:
            place = posixpath.normpath(posixpath.join(folder, unquote(url)))
            content, folder = files[place], posixpath.dirname(place)
        found = msgspec.json.decode(content, type=_Map)
        lines = list(_lines(found.mappings))
    except (LookupError, ValueError, RecursionError, msgspec.DecodeError):
        return None
    if file.code == files[path]:
        _move_columns(lines, file.code, edits)
    root = posixpath.join(folder, found.source_root or "")[:200]
    sources = [posixpath.normpath(posixpath.join(root, each or "?")) for each in found.sources]
    return {"sources": sources, "lines": lines}


def relocate(findings: Iterable[ScannedHook | Problem], maps: Mapping[str, Origins]) -> None:
    """Point what the scan found in a bundle at the place where its line starts in the sources."""
    for finding in findings:
        if finding.line and (found := maps.get(finding.file)):
            with suppress(IndexError, ValueError):  # The map leaves this line out.
                _, source, line = found["lines"][finding.line - 1][:3]
                finding.file, finding.line = found["sources"][source][:200], line


def _move_columns(lines: list[list[int]], code: bytes, edits: list[Edit]) -> None:
    """A map counts UTF-16 units of the text as written, and QuickJS bytes of the edited one."""
    edits = sorted(edits)
    ends = [edit.end for edit in edits]
    growth = [0, *accumulate(len(text) - (end - start) for start, end, text in edits)]
    start = 0
    for places, line in zip(lines, code.split(b"\n"), strict=False):
        units, unit, at = line.decode().encode("utf-16-le"), 0, start
        before = start + growth[bisect_left(ends, start)]
        for index in range(0, len(places), 3):
            if places[index] > unit:
                passed, unit = units[2 * unit : 2 * places[index]], places[index]
                at += len(passed.decode("utf-16-le", "replace").encode())
            places[index] = at + growth[bisect_right(ends, at)] - before
        start += len(line) + 1


def _lines(mappings: str) -> Iterator[list[int]]:
    source = line = 0
    for group in mappings.split(";"):
        column, places = 0, list[int]()
        for segment in filter(None, group.split(",")):
            steps = _numbers(segment)
            column += steps[0]
            if len(steps) > 2:
                source += steps[1]
                line += steps[2]
                if places[-2:] != [source, line + 1]:
                    places += column, source, line + 1
        yield places


def _numbers(segment: str) -> list[int]:
    """Decode base64 VLQ: five bits a digit, the lowest first, and the sign lowest of all."""
    numbers, value, shift = [], 0, 0
    for digit in map(_DIGITS.__getitem__, segment):
        value |= (digit & 31) << shift
        shift += 5
        if shift > _LONGEST_NUMBER_BITS:
            raise ValueError("a number is too long")
        if digit < 32:
            numbers.append(-(value >> 1) if value & 1 else value >> 1)
            value = shift = 0
    return numbers
