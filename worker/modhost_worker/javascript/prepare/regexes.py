"""Finds the newer regular expression syntax that QuickJS lacks, before a mod fails on it."""

import re

_ESCAPE = re.compile(r"\\[pPq]\{[^{}]*\}|\\.", re.DOTALL)
_OF_STRINGS = re.compile(r"\\p\{(RGI_\w+|Basic_Emoji|Emoji_Keycap_Sequence)\}")
_SET_NOTATION = re.compile(r"\[[^][]*(\[|--|&&)")
_CLASS = re.compile(r"\[[^]]*\]")
_MODIFIER = re.compile(r"\(\?[ims-]+:")
_GROUP_NAME = re.compile(r"\(\?<([\w$]+)>")


def regex_fault(literal: str) -> str | None:
    """Why this literal cannot run, and what to write instead."""
    pattern, _, flags = literal.rpartition("/")
    bare = _ESCAPE.sub("_", pattern)
    if "v" in flags:
        if _SET_NOTATION.search(bare):  # Under `u` it would be read as plain characters.
            return "nested classes, -- and && are not supported under the v flag; use a lookahead"
        for escape in _ESCAPE.findall(pattern):
            if escape.startswith(r"\q{"):
                return r"\q{...} is not supported under the v flag; use (?:a|b)"
            if _OF_STRINGS.fullmatch(escape):
                return (
                    f"{escape:.40} matches strings, which is not supported under the v flag; "
                    r"use \p{Extended_Pictographic} or Intl.Segmenter"
                )
    bare = _CLASS.sub("_", bare)
    if modifier := _MODIFIER.search(bare):
        return (
            f"a flag for one group, as in {modifier[0]:.12}...), is not supported; "
            "give the flag to the whole pattern, or spell out both cases, as in [Aa]"
        )
    names = _GROUP_NAME.findall(bare)
    if len(set(names)) < len(names):
        return "two groups with one name are not supported; give each a name of its own"
    return None
