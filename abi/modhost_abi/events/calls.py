"""Every method of `$`, and how its arguments fold into the event that it raises."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.fields import Shape, check_fields, check_types, describe, shape
from modhost_abi.values import InvalidShape

_Fields = dict[str, Any]


class Signature(NamedTuple):
    event: str
    # A plain name becomes that field of `e`. `...name` is an object spread into `e`.
    parameters: Shape
    defaults: _Fields
    needs: Shape  # What the caller supplies. The host adds the other pinned fields.
    void: bool  # The call returns nothing, so a refusal is only logged.
    finish: Callable[[_Fields], _Fields] | None
    only_strings: list[type[str]] | None  # Arguments of these types are the event as they stand.


def fold(name: str, arguments: list[Any], *, strict: bool = False) -> _Fields:
    """The event that `$.<name>(...arguments)` raises, less what only the session knows.

    JavaScript ignores arguments and options that a call does not take. `strict` refuses them.
    """
    try:
        signature = CALLS.get(name)
        if signature and [*map(type, arguments)] == signature.only_strings:
            return dict(zip(signature.parameters.types, arguments, strict=False))
        if signature and strict:
            _check_nothing_spare(name, signature, arguments)
        return _fold(signature, arguments) if signature else _fold_added(arguments)
    except InvalidShape as invalid:
        raise InvalidShape(f"$.{name}: {invalid}") from None


def _check_nothing_spare(name: str, signature: Signature, arguments: list[Any]) -> None:
    parameters = signature.parameters.types
    for spare in arguments[len(parameters) :]:
        if spare not in (None, {"signal": None}):
            raise InvalidShape(f"too many arguments; it takes {_usage(name, signature)}")
    for parameter, value in zip(parameters, arguments, strict=False):
        if type(value) is dict and (known := _keys(name, signature, parameter)) is not None:
            for key in value:
                if key not in known and key != "signal":
                    raise InvalidShape(
                        f'unknown option "{key:.40}"; it takes {_usage(name, signature)}'
                    )


def _keys(name: str, signature: Signature, parameter: str) -> list[str] | None:
    """The keys that an object may have as this parameter. None if it may have any."""
    if listed := _KEYS.get((name, parameter)):
        return listed.split()
    if not parameter.startswith("...") or name in _OPEN_ENDED:
        return None
    fields = EVENTS[signature.event].fields.types | signature.needs.types
    spread = [key for key in fields if key not in signature.parameters.types]
    return spread + _MORE_KEYS.get(name, "").split()


def object_shape(name: str, parameter: str) -> Shape | None:
    """What a mod may put in an object that it gives as this parameter. None if anything."""
    signature = CALLS[name]
    if (keys := _keys(name, signature, parameter)) is None:
        return None
    keys = [key for key in keys if _is_given(signature, key, True)]
    if not parameter.startswith("..."):
        return Shape(dict.fromkeys(keys, "any"))
    kinds = signature.needs.types | EVENTS[signature.event].fields.types
    needed = (key for key in signature.needs.required if key not in signature.defaults)
    return Shape(
        {key: kinds.get(key, "any") for key in keys}, tuple(key for key in needed if key in keys)
    )


def _usage(name: str, signature: Signature) -> str:
    """Such as "(url, {method, headers})", without the fields that are the host's to say."""
    parts = []
    for parameter in signature.parameters.types:
        if (given := object_shape(name, parameter)) is None:
            parts.append(parameter.lstrip("."))
        elif keys := given.types:
            choice = f"{parameter} or " if "|" in signature.parameters.types[parameter] else ""
            parts.append(f"{choice}{{{', '.join(keys)}}}")
    return f"({', '.join(parts)})" if parts else "none"


def _fold(signature: Signature, arguments: list[Any]) -> _Fields:
    given = dict(zip(signature.parameters.types, arguments, strict=False))
    check_fields(signature.parameters, given)
    e: _Fields = {}
    for name, value in given.items():
        if name.startswith("..."):
            spread = (value or {}).items()
            e |= {k: v for k, v in spread if k not in given and _is_given(signature, k, v)}
        elif value is not None or name in signature.parameters.required:
            e[name] = value
    for name, value in signature.defaults.items():
        if name not in e:
            e[name] = copy.deepcopy(value)
    if signature.finish:
        e = signature.finish(e)
    check_fields(signature.needs, e)
    if (fields := EVENTS[signature.event].fields) is not signature.needs:
        check_types(fields, e)
    return e


def _is_given(signature: Signature, name: str, value: object) -> bool:
    if name in EVENTS[signature.event].fields.pinned and name not in signature.needs.types:
        return False  # The host's to say: a mod must not claim an origin, say.
    if signature.event == "tool.call":
        return True  # A tool's arguments are its own business, nulls included.
    return name != "signal" and (value is not None or signature.needs.types.get(name) == "any")


def _fold_added(arguments: list[Any]) -> _Fields:
    if len(arguments) > 1:
        raise InvalidShape("an added method takes one argument; put the others in an object")
    e = arguments[0] if arguments and arguments[0] is not None else {}
    if not isinstance(e, dict):
        raise InvalidShape(f"the argument must be an object, not {describe(e)}")
    return e


def _question(e: _Fields) -> _Fields:
    choices = e.get("choices", [])
    spec = choices if isinstance(choices, dict) else {"options": choices}
    spec = spec | e.get("more", {})
    check_types(_CHOICES, spec)
    labels = list(spec.get("options") or ())
    if len(labels) > 4:
        raise InvalidShape(f"a question takes at most 4 options, not {len(labels)}")
    padding = [label for label in ("Yes", "No") if label not in labels]
    labels += padding[: max(0, 2 - len(labels))]
    question = {
        "question": e["question"],
        "header": (spec.get("header") or "Plugin")[:12],
        "options": [{"label": label, "description": ""} for label in labels],
        "multiSelect": bool(spec.get("multiSelect")),
    }
    return {"tool": "AskUserQuestion", "questions": [question]}


def _joined_blocks(e: _Fields) -> _Fields:
    for name in ("prompt", "system"):
        if isinstance(blocks := e.get(name), list):
            if not all(isinstance(b, dict) and isinstance(b.get("text"), str) for b in blocks):
                raise InvalidShape(f"each block of {name} must be {{ text, cache? }}")
            e |= {name: "".join(block["text"] for block in blocks), f"{name}Blocks": blocks}
    return e


def _two_labels(e: _Fields) -> _Fields:
    if len(e["labels"]) < 2:
        raise InvalidShape("labels must hold at least 2 strings")
    return e


def _duration(e: _Fields) -> _Fields:
    if e["ms"] < 0:
        raise InvalidShape("ms must not be negative")
    return e


def plain_prompt(e: _Fields) -> _Fields:
    if str(e.get("text")).lstrip().startswith("/"):
        raise InvalidShape("the text starts with /; use $.command.run to run a command")
    return e


def plain_note(e: _Fields) -> _Fields:
    """A mod cannot speak as the model, or as a tool."""
    check_fields(_APPEND, e)
    message = e["message"]
    check_fields(_NOTE, message)
    if message.get("role") not in (None, message["type"]):
        raise InvalidShape("the role of a note is its type")
    for block in () if isinstance(message["content"], str) else message["content"]:
        if block.get("type") != "text" or not isinstance(block.get("text"), str):
            raise InvalidShape('a note holds only blocks such as { type: "text", text }')
    return e


def _recipient(e: _Fields) -> _Fields:
    if isinstance(to := e.get("to"), dict):
        e["to"] = to.get("sessionId") or to.get("agentId")
    return e


def _binary(e: _Fields) -> _Fields:
    return {"path": e["source"]} if isinstance(e["source"], str) else dict(e["source"])


def _state(e: _Fields) -> _Fields:
    """Options cannot redirect a write, and a reference (an atom, say) brings only its address."""
    address = {k: v for k, v in e["ref"].items() if k in ("plugin", "key", "id") and v is not None}
    return address | {name: e[name] for name in ("value", "ifVersion") if name in e}


def _amount(e: _Fields) -> _Fields:
    """The options may stand in the amount's place, which is where Python's keywords arrive."""
    if isinstance(options := e["by"], dict):
        e |= {"by": 1} | {k: options[k] for k in ("by", "ttlMs") if options.get(k) is not None}
    return e


def _call(
    name: str,
    parameters: str = "...input:object",
    defaults: _Fields | None = None,
    *,
    needs: str | None = None,
    event: str = "",
    void: bool = False,
    finish: Callable[[_Fields], _Fields] | None = None,
) -> tuple[str, Signature]:
    event = event or name
    needed = EVENTS[event].fields if needs is None else shape(needs)
    given = shape(parameters)
    is_simple = not (defaults or finish) and set(needed.required) <= set(given.required)
    shapes = given, needed, EVENTS[event].fields
    kinds = {each.types.get(name, "string") for each in shapes for name in given.required}
    strings = [str] * len(given.required) if is_simple and kinds == {"string"} else None
    return name, Signature(event, given, defaults or {}, needed, void, finish, strings)


_CHOICES = shape("options?:string[] header? multiSelect?:boolean")
_APPEND = shape("message:object")
_NOTE = shape("type:'user'|'system' content:string|object[]")
_OPTIONS = " ...options?:object"
_OPTIONAL = "...input?:object"
_VCS = "path? name? vcs?:any base?:any paths?:any since?:any isStatOnly?:any isDiscard?:any reason?"

# An object that is spread into `e` takes the event's fields, and these besides.
_MORE_KEYS = {
    "prompt.submit": "asUser",
    "settings.read": "key",
    "ui.blit": "cells source",
    "ui.open": "focus closeOnEscape holdToasts backgroundColor placement",
    "ui.scroll": "in block",
}
_OPEN_ENDED = frozenset({"agent.register", "prompt.fill", "theme.set", "tool.call"})
# The keys of the other objects, where they are not the mod's own data.
_KEYS = {
    ("http.fetch", "init"): "method headers body auth socketPath",
    ("model.classify", "options"): "model",
    ("process.run", "init"): "cwd env stdin timeoutMs",
    ("state.get", "ref"): "plugin key id",
    ("state.set", "...options"): "ifVersion",
    ("store.increment", "by"): "by ttlMs",
    ("ui.ask", "choices"): " ".join(_CHOICES.types),
    ("ui.ask", "more"): " ".join(_CHOICES.types),
}

_LISTED = dict(
    [
        _call("fs.read", "path" + _OPTIONS, {"as": "text"}),
        _call("fs.write", "path text"),
        _call("fs.list", "path?", {"path": "."}),
        _call("fs.exists", "path"),
        _call("fs.stat", "path" + _OPTIONS, {"resolve": False}),
        _call("store.get", "key"),
        _call("store.set", "key value:any" + _OPTIONS),
        _call("store.increment", "key by?:number|object" + _OPTIONS, {"by": 1}, finish=_amount),
        _call("store.compareAndSet", "key expected:any value:any" + _OPTIONS),
        _call("store.delete", "key"),
        _call("state.get", "ref:object", finish=_state),
        _call("state.set", "ref:object value:any" + _OPTIONS, finish=_state),
        _call("clock.sleep", "ms:number", finish=_duration),
        _call("clock.after", "ms:number", finish=_duration),
        _call("clock.every", "ms:number", finish=_duration),
        _call("http.fetch", "url init?:object"),
        _call("process.run", "argv:string[] init?:object"),
        _call("env.get", "name"),
        _call("env.set", "name value?"),
        _call("model.complete", finish=_joined_blocks),
        _call("model.classify", "text labels:string[] options?:object", finish=_two_labels),
        _call("tool.register", defaults={"inputSchema": {"type": "object"}}),
        _call("wasm.compile", "source:string|object", needs="", finish=_binary),
        _call("mcp.call", "server tool args?:object", {"args": {}}),
        _call("mcp.connect", "server"),
        _call("settings.read", _OPTIONAL, needs="source?"),
        _call("ui.close", needs="id"),
        _call("ui.log", "text" + _OPTIONS, {"to": "transcript"}, void=True),
        _call("ui.toast", "text" + _OPTIONS, void=True),
        _call("ui.status", "text?", void=True),
        _call("ui.notice", "tool_use_id text?", void=True),
        _call("ui.invalidate", "event", void=True),
        _call("ui.notify", "text" + _OPTIONS),
        _call("ui.cancelNotify", "key"),
        _call("audio.play", "clip:object" + _OPTIONS, {"shouldLoop": False}),
        _call("audio.speak", "text" + _OPTIONS),
        # These raise an engine event, and resolve to its own result.
        _call("tool.call", needs="tool"),
        _call("tool.check", needs="tool input:any"),
        _call("command.run", defaults={"args": ""}, needs="command"),
        _call("prompt.submit", defaults={"wait": False}, needs="text", finish=plain_prompt),
        _call("prompt.compose", _OPTIONAL, needs="model?"),
        _call("prompt.fill", defaults={"mode": "replace"}, needs="text"),
        _call("prompt.suggest", needs="text"),
        _call("session.append", needs="message:object agentId?", finish=plain_note),
        _call("session.compact", _OPTIONAL, needs=""),
        _call("session.send", needs="to text", finish=_recipient),
        _call("agent.spawn", needs="prompt name? parentAgentId?"),
        _call("config.set", needs="key value:any"),
        _call("telemetry.log", needs="event to?"),
        _call("ui.focus", needs="requestId key"),
        _call("ui.scroll", needs="to:any"),
        _call(
            "ui.ask",
            "question choices?:string[]|object more?:object",
            needs="",
            event="tool.call",
            finish=_question,
        ),
        *(_call(name, _OPTIONAL, needs=_VCS) for name in EVENTS if name.startswith("vcs.")),
    ]
)

# Every other op takes its event as its one argument.
CALLS: dict[str, Signature] = _LISTED | dict(
    _call(name, _OPTIONAL) for name, event in EVENTS.items() if event.op and name not in _LISTED
)
