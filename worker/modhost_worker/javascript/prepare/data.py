"""Makes a module of a file that is not code: its default export is the JSON value, or the text."""

import json

import orjson

from modhost_abi.wire.scan import TEXT_SUFFIXES
from modhost_worker.javascript.prepare.transform import CompileError

# A data module is named by its file and its kind, since one file may be imported as both.
AS_JSON, AS_TEXT = "?json", "?text"


def kind_of(path: str, attribute: str | None) -> str:
    """`attribute` is the import's `type`. Empty for code, and for a file of no known kind."""
    if attribute == "text" or (attribute is None and path.endswith(TEXT_SUFFIXES)):
        return AS_TEXT
    return AS_JSON if attribute == "json" or path.endswith(".json") else ""


def module_of(text: str, kind: str) -> str:
    literal = json.dumps(text)
    if kind == AS_TEXT:
        return f"export default {literal};"
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise CompileError(f"this is not strict JSON: {error.msg}", error.lineno) from None
    return f"export default JSON.parse({literal});"
