"""Finds the author's line for each compiled line, since the compiler writes no source map.

Words, and runs of three words, that occur equally often in both texts are paired in order. The
longest chain of pairs that never goes backwards anchors the rest, which is matched between them.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise

# Only comments that can hardly be part of a string or a regular expression.
_TOKEN = re.compile(r"^[ \t]*/\*(?s:.*?)(?:\*/|\Z)|(?<!\S)//.*|([\w$]+)|\n", re.MULTILINE)
_LOOKAHEAD = 64  # Words of types and comments that may lie between two compiled words.

_Pair = tuple[int, int]  # The index of a word in the compiled text, and in the source.


def unchanged(text: str) -> list[int]:
    return list(range(1, text.count("\n") + 2))


def align(source: str, compiled: str) -> list[int]:
    old, old_lines = _words(source)
    new, new_lines = _words(compiled)
    anchors = _longest_chain(_pairs(old, new, 1) | _pairs(old, new, 3))
    found: dict[int, int] = {}
    for here, there in _fill(old, new, anchors):
        found.setdefault(new_lines[here], old_lines[there])
    lines, line = [], 1
    for compiled_line in unchanged(compiled):
        lines.append(line := found.get(compiled_line, line))
    return lines


def _words(text: str) -> tuple[list[str], list[int]]:
    words, lines, line = [], [], 1
    for match in _TOKEN.finditer(text):
        if match[1]:
            words.append(match[1])
            lines.append(line)
        else:
            line += match[0].count("\n")
    return words, lines


def _pairs(old: list[str], new: list[str], length: int) -> dict[int, int]:
    sources = _runs(old, length)
    return {
        here: there
        for run, places in _runs(new, length).items()
        if len(places) == len(sources[run])
        for here, there in zip(places, sources[run], strict=True)
    }


def _runs(words: list[str], length: int) -> dict[tuple[str, ...], list[int]]:
    places = defaultdict(list)
    for index, run in enumerate(zip(*(words[skip:] for skip in range(length)), strict=False)):
        places[run].append(index)
    return places


def _longest_chain(pairs: dict[int, int]) -> list[_Pair]:
    ends: list[int] = []  # For each length, the chain of it that ends earliest in the source.
    before: dict[int, int | None] = {}
    for here in sorted(pairs):
        length = bisect_left(ends, pairs[here], key=pairs.__getitem__)
        before[here] = ends[length - 1] if length else None
        ends[length : length + 1] = [here]
    chain, link = [], ends[-1] if ends else None
    while link is not None:
        chain.append((link, pairs[link]))
        link = before[link]
    return chain[::-1]


def _fill(old: list[str], new: list[str], anchors: list[_Pair]) -> list[_Pair]:
    pairs = list(anchors)
    for (start, there), (end, limit) in pairwise([(-1, -1), *anchors, (len(new), len(old))]):
        for here in range(start + 1, end):
            ahead = old[there + 1 : min(limit, there + _LOOKAHEAD)]
            if new[here] in ahead:
                there += 1 + ahead.index(new[here])
                pairs.append((here, there))
    return sorted(pairs)
