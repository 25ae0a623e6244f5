"""Keeps a mod's text from acting on whatever shows it."""

from collections.abc import Iterable


def printable(text: str, *, keep: str = "") -> str:
    """Spell out control, direction and other invisible characters, but for those in `keep`."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() or character in keep else ascii(character)[1:-1]
        for character in text
    )


def redacted(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[sensitive]")
    return text
