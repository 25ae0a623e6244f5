"""The Responses API's kinds of call and of result, as what mods know, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

from agents import UserError

from modhost.integrations._openai_agents.items import block_of, parsed, parts_of

Call = tuple[str, Mapping[str, Any]]

# These name no tool. By their type: the SDK's name for it, and the field that has its arguments.
_BUILT_IN = {
    "shell_call": ("shell", "action"),
    "local_shell_call": ("local_shell", "action"),
    "apply_patch_call": ("apply_patch", "operation"),
    "computer_call": ("computer_use_preview", "action"),
}
_CALLS = ("function_call", "custom_tool_call", *_BUILT_IN)
_RESULTS = tuple(f"{kind}_output" for kind in _CALLS)
_STREAMS = ("stdout", "stderr")


def fields_of(item: Any) -> Mapping[str, Any]:
    return item if isinstance(item, dict) else getattr(item, "__dict__", {})


def is_result(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in _RESULTS


def id_of(result: Mapping[str, Any]) -> str:
    """A local shell's result has its call's id as its own."""
    return result.get("call_id") or result.get("id") or ""


def calls_in(items: Iterable[Any]) -> dict[str, Call]:
    found = (item for item in map(fields_of, items) if item.get("type") in _CALLS)
    return {item["call_id"]: _call(item) for item in found}


def call_named_by(result: Mapping[str, Any]) -> Call | None:
    """As much of its call as a result itself says."""
    name, _ = _BUILT_IN.get(result["type"].removesuffix("_output"), (result.get("name"), None))
    return (name, {}) if name else None


def parts_in(result: Mapping[str, Any]) -> list[Any]:
    if _has_streams(result):
        return [each[name] for each in result["output"] for name in _STREAMS if each.get(name)]
    return [] if result.get("output") is None else parts_of(result["output"])


def with_parts(result: dict[str, Any], parts: list[Any]) -> dict[str, Any]:
    texts = [part for part in parts if isinstance(part, str)]
    files = [part for part in parts if not isinstance(part, str)]
    if _has_streams(result):
        return result | {"output": _streams(result, texts)}
    if result["type"] == "computer_call_output":
        if not files:
            raise UserError(
                "Mods withheld a computer call's screenshot, and no text can replace it"
            )
        return result | {"output": files[0]}
    if files and result["type"].removesuffix("_output") not in _BUILT_IN:
        return result | {"output": list(map(block_of, parts))}
    return result | {"output": "\n\n".join(texts)}


def _has_streams(result: Mapping[str, Any]) -> bool:
    return result["type"] == "shell_call_output" and not isinstance(result["output"], str)


def _streams(result: Mapping[str, Any], texts: list[str]) -> list[dict[str, Any]]:
    """Each text goes back to its place, if there are as many as before."""
    commands, rest = result["output"], iter(texts)
    if len(texts) == len(parts_in(result)):
        return [each | {n: next(rest) for n in _STREAMS if each.get(n)} for each in commands]
    outcome = commands[-1]["outcome"] if commands else {"type": "exit", "exit_code": 0}
    return [{"stdout": "\n\n".join(texts), "stderr": "", "outcome": outcome}]


def _call(item: Mapping[str, Any]) -> Call:
    if item["type"] in _BUILT_IN:
        name, field = _BUILT_IN[item["type"]]
        return name, fields_of(item.get(field))
    if item["type"] == "custom_tool_call":
        return item["name"], {"input": item["input"]}
    return item["name"], parsed(item["arguments"], heard=False) or {}
