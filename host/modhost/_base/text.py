"""Keeps a mod's text from acting on whatever shows it."""

import json
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

# Messages cut values and escape them, so any piece of a secret that is this long is hidden.
_PIECE_CHARACTERS = 6

Pieces = dict[int, set[str]]  # By length: a short secret is its own piece.


def printable(text: str, *, keep: str = "") -> str:
    """Spell out control, direction and other invisible characters, but for those in `keep`."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() or character in keep else ascii(character)[1:-1]
        for character in text
    )


def pieces_of(secrets: Iterable[str]) -> Pieces:
    pieces: Pieces = {}
    for spelling in {spelling for secret in secrets for spelling in _spellings(secret)}:
        length = min(len(spelling), _PIECE_CHARACTERS)
        starts = range(len(spelling) - length + 1)
        pieces.setdefault(length, set()).update(spelling[at : at + length] for at in starts)
    return pieces


def redacted(text: str, pieces: Pieces) -> str:
    places = (
        (at, at + length)
        for length, known in pieces.items()
        for at in range(len(text))
        if text[at : at + length] in known
    )
    parts: list[str] = []
    done = 0
    for start, end in sorted(places):
        if start > done or not parts:
            parts += [text[done:start], "[sensitive]"]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _spellings(secret: str) -> set[str]:
    """The secret, and what JSON, Python's `repr` and URLs make of it."""
    data = secret.encode(errors="replace")
    literals = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(data)[1:])
    return {secret, quote(data), quote_plus(data), *(each[1:-1] for each in literals)}
