"""Prepares JavaScript mods that are given as text."""

import functools

from modhost_abi.limits import Limits
from modhost_abi.wire.scan import Source
from modhost_worker.javascript.prepare import Preparer
from modhost_worker.wasm.engine import new_engine


@functools.cache
def _preparer(limits):
    return Preparer(new_engine(), limits)


def prepare(files, *, entry=None, test=False, **limits):
    """The first file is the entry, unless another is named."""
    data = {path: text.encode() if isinstance(text, str) else text for path, text in files.items()}
    source = Source("javascript", entry or next(iter(files)), data, test)
    return _preparer(Limits(**limits)).prepare(source)


def mod(body, top="", **others):
    """`body` is that of `register`. Each keyword is a TypeScript file beside it."""
    entry = {"register.ts": f"{top}\nexport function register(on, options) {{\n{body}\n}}"}
    return prepare(entry | {f"{name}.ts": text for name, text in others.items()})


def scan(body, top="", **others):
    found = mod(body, top, **others).scan
    assert found.errors == []
    return found


def problem(prepared):
    (only,) = prepared.scan.problems
    return str(only)
