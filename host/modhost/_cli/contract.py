"""Reads the state keys that a mod's `.d.ts` declares:

interface PluginState { "my-mod": { count: number } }
"""

import re

_TOKEN = re.compile(
    r"""//.*|/\*(?s:.*?)(?:\*/|\Z)|(?P<kept>"[^"\n]*"?|'[^'\n]*'?|[\w$]+|=>|[^\s?])"""
)
_DEPTH = {**dict.fromkeys("{([<", 1), **dict.fromkeys("})]>", -1)}


def declared_keys(contract: str, plugin: str) -> set[str] | None:
    """None if they are given by a type that only a TypeScript compiler could work out."""
    tokens = [found["kept"] for found in _TOKEN.finditer(contract) if found["kept"]]
    keys: set[str] = set()
    for start in _bodies(tokens, "PluginState"):
        if (at := _members(tokens, start).get(plugin)) is None:
            continue
        bodies = [at] if tokens[at] == "{" else _bodies(tokens, tokens[at])
        if not bodies:
            return None
        for body in bodies:
            keys.update(_members(tokens, body))
    return keys


def _bodies(tokens: list[str], name: str) -> list[int]:
    """Where the braces of `interface NAME {` and `type NAME = {` open."""
    heads = (["interface", name, "{"], ["type", name, "=", "{"])
    return [
        at + len(head) - 1
        for at in range(len(tokens))
        for head in heads
        if tokens[at : at + len(head)] == head
    ][:16]


def _members(tokens: list[str], start: int) -> dict[str, int]:
    """The names in an object type, and where each one's own type starts."""
    members, depth = {}, 0
    for at in range(start, len(tokens) - 1):
        depth += _DEPTH.get(tokens[at], 0)
        if not depth:
            break
        if depth == 1 and tokens[at] == ":":
            members[tokens[at - 1].strip("\"'")] = at + 1
    return members
