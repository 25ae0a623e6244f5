"""Keeps a mod's text from acting on whatever shows it."""

import json
from collections.abc import Iterable, Iterator
from itertools import takewhile
from operator import eq
from urllib.parse import quote, quote_plus

# A message often quotes only the start of a value. This much of a secret is hidden wherever it
# stands, and the lesser amount where the text ends with it.
_TELLING_CHARACTERS = 12
_TELLING_AT_THE_END = 3


def printable(text: str, *, keep: str = "") -> str:
    """Spell out control, direction and other invisible characters, but for those in `keep`."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() or character in keep else ascii(character)[1:-1]
        for character in text
    )


def spellings(secret: str) -> set[str]:
    """The secret, and what JSON, Python's `repr` and URLs make of it."""
    data = secret.encode(errors="replace")
    quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
    literals = (*quoted, ascii(secret), repr(data)[1:], repr(f'"{secret}').replace('"', "", 1))
    urls = (quote(data), quote(data, ""), quote(data, "!'()*"), quote_plus(data))
    return {secret, secret.strip() or secret, *(each[1:-1] for each in literals), *urls}


def redacted(text: str, secrets: Iterable[str]) -> str:
    parts: list[str] = []
    done = 0
    for start, end in sorted(span for secret in secrets for span in _places(text, secret)):
        if start > done or not parts:
            parts += [text[done:start], "[sensitive]"]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _places(text: str, secret: str) -> Iterator[tuple[int, int]]:
    head, end = secret[:_TELLING_CHARACTERS], 0
    while (start := text.find(head, end)) >= 0:
        alike = map(eq, text[start : start + len(secret)], secret)
        end = start + sum(takewhile(bool, alike))
        yield start, end
    for length in range(_TELLING_AT_THE_END, len(head)):
        if text.endswith(head[:length]):
            yield len(text) - length, len(text)
