"""The `classic.*` events: which ones the host raises, and how their answers add up.

Their answers take effect after the chain has ended, so an outer hook could undo an inner one's by
leaving it out. A mod without `Grants.loosen` therefore only adds to what the links below say.
"""

from typing import Any

_Fields = dict[str, Any]

# Each with the event of ours that raises it.
RAISED_BY = {
    f"classic.{name}": cause
    for cause, names in {
        "session.start": "SessionStart",
        "session.end": "SessionEnd",
        "session.compact": "PreCompact PostCompact",
        "prompt.submit": "UserPromptSubmit",
        "turn.complete": "Stop StopFailure SubagentStop",
        "tool.call": "PreToolUse PermissionRequest PermissionDenied Notification PostToolUse"
        " PostToolUseFailure",
    }.items()
    for name in names.split()
}
IDENTITY = ("tool", "tool_use_id", "agentId")  # The fields of a tool call that are not its input.
ARGUMENT_PREFIX = "input."  # For an argument that is named like a field of the call.
_OUTPUTS = ("updatedToolOutput", "updatedMCPToolOutput")
_UPDATES = ("updatedInput", *_OUTPUTS)


def is_classic(name: str) -> bool:
    return name.startswith("classic.")


def refuses(answer: _Fields) -> bool:
    if answer.get("deny") is not None or answer.get("block") is not None:
        return True
    return answer.get("preventContinuation") is True or _behavior(answer) not in (None, "allow")


def new_output(answer: _Fields) -> Any:
    """What is to replace a tool's output, or None."""
    return next((answer[name] for name in _OUTPUTS if answer.get(name) is not None), None)


def as_updated(name: str, e: _Fields, answer: _Fields, below: object) -> _Fields | None:
    """The event with an input or an output that this answer, and not the one below, puts in."""
    lower = below if isinstance(below, dict) else {}
    if name == "classic.PreToolUse":
        if (input := answer.get("updatedInput")) not in (None, lower.get("updatedInput")):
            return _with_input(e, input)
    elif name == "classic.PostToolUse":
        if (output := new_output(answer)) not in (None, new_output(lower)):
            return e | {"tool_response": output}
    return None


def _with_input(call: _Fields, input: _Fields) -> _Fields:
    """`input` may repeat the call's own fields. With any other value such a key is an argument,
    which a call holds under a prefix. Only pinned fields decide, so every link reads it alike."""
    own, made = {name: call[name] for name in IDENTITY if name in call}, dict(input)
    for name in IDENTITY:
        if name in made and (value := made.pop(name)) != own.get(name):
            made.setdefault(ARGUMENT_PREFIX + name, value)
    if not isinstance(made.get("requestMeta", {}), dict):
        made.setdefault(ARGUMENT_PREFIX + "requestMeta", made.pop("requestMeta"))
    return made | own


def added_to(own: _Fields, below: _Fields) -> _Fields:
    """`below`, with whatever `own` adds to it without allowing more."""
    if refuses(below):
        return below
    left_out = ("allow", "decision", *(_UPDATES if new_output(below) is not None else ()))
    answer = {name: part for name, part in own.items() if name not in left_out}
    answer |= {name: part for name, part in below.items() if part is not None}
    if answer.get("ask") is not None:
        answer.pop("allow", None)
    if notes := [*context_of(below), *context_of(own)]:
        answer["additionalContext"] = list(dict.fromkeys(notes))
    return answer


def context_of(answer: _Fields) -> list[str]:
    notes = answer.get("additionalContext")
    return [note for note in notes if note and type(note) is str] if type(notes) is list else []


def _behavior(answer: _Fields) -> object:
    decision = answer.get("decision")
    return decision.get("behavior", "deny") if isinstance(decision, dict) else None
