"""The checks at each hop of the chain: an event, a hook's rewrite of it, and a hook's answer.

Each raises `InvalidShape`, and none changes its arguments.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import orjson

from modhost_abi.events.drawings import check_tree, checking
from modhost_abi.events.event import DENY, Event
from modhost_abi.events.fields import check_fields, check_types, describe, fits, same, shape
from modhost_abi.values import InvalidShape, Value

MAX_REASON = 4096
MAX_ENTRIES = 4096  # Of a list whose entries the host checks one by one, on a shared thread.

_Fields = dict[str, Any]
_MISSING = ...  # No JSON value is the same as this.
_RESTORED = ("agentId", "presentation")  # Pinned, but put back if a hook leaves them out.
_MEDIA = ("image", "document")


def check_event(event: Event, e: object) -> None:
    """Check the types of the fields that are there. Whoever raises an event may leave some out."""
    if not isinstance(e, dict):
        raise InvalidShape(f"a {event.name} event must be an object, not {describe(e)}")
    try:
        check_types(event.fields, e)
    except InvalidShape as invalid:
        raise InvalidShape(f"{event.name}: {invalid}") from None


def check_rewrite(event: Event, before: _Fields, after: object) -> _Fields:
    """The event that the lower links get when a hook that received `before` passes on `after`.

    The message completes "next() passed an argument with ...". The supervisor checks a run of hooks
    as one, so a rule that holds at every hop should hold from the first to the last.
    """
    if not isinstance(after, dict):
        raise InvalidShape(f"the wrong type: it must be an object, not {describe(after)}")
    for name in (*before, *after) if event.sealed else event.fields.pinned:
        if name in _RESTORED and name in before and name not in after:
            after = {**after, name: before[name]}
        else:
            _check_pin(name, before, after)
    _check_growth(len(before), len(after), "fields")
    for name in event.fields.required:
        if name in before and name not in after:
            raise InvalidShape(f"no {name}, which is required")
    try:
        check_types(event.fields, after)
    except InvalidShape:
        _check_changed_types(event, before, after)
    if rule := _REWRITE_RULES.get(event.name):
        rule(before, after)
    return after


def preparing_result(event: Event, result: Value) -> Iterator[None]:
    """Do in slices the part of checking a large, decoded result that would take long."""
    if event.name == "ui.render":
        result.remember((yield from checking(result.data)))


def check_result(event: Event, result: object, below: object | None) -> object:
    """The answer that travels outward. `below` is what the hook's last `next` gave, if any."""
    if result is below and result is not None:
        return result
    try:
        _check_answer(event, result, below)
    except InvalidShape:
        # Relaying an odd answer from the embedder's core is no fault of the hook.
        if below is None or not same(result, below):
            raise
    if not isinstance(result, dict) or event.name == "engine.create":
        return result
    return _with_short_reason(event, _restamped(event, result, below))


def refusal(event: Event, why: str) -> _Fields:
    """The result that refuses this event."""
    form = event.refusal or DENY
    return {**form.marks, form.reason: why[:MAX_REASON]} if form.reason else dict(form.marks)


def is_refusal(event: Event, result: object) -> bool:
    form = event.refusal
    if form is None or not isinstance(result, dict):
        return False
    if form.marks:
        return all(same(result.get(name), mark) for name, mark in form.marks.items())
    return result.get(form.reason) is not None


def _check_changed_types(event: Event, before: _Fields, after: _Fields) -> None:
    """A test may raise an odd event, and passing its fields on is no fault of the hook."""
    changed = {k: v for k, v in after.items() if not same(before.get(k, _MISSING), v)}
    try:
        check_types(event.fields, changed)
    except InvalidShape as invalid:
        raise InvalidShape(f"a field of the wrong type: {invalid}") from None


def _check_pin(name: str, before: _Fields, after: _Fields, within: str = "") -> None:
    if not same(before.get(name, _MISSING), after.get(name, _MISSING)):
        change = "no" if name not in after else "a changed" if name in before else "an added"
        raise InvalidShape(f"{change} {within}{name[:64]}, which is pinned")


def _check_answer(event: Event, result: object, below: object) -> None:
    if kind := _NOT_OBJECTS.get(event.name):
        if not fits(kind, result):
            raise InvalidShape(f"{describe(result)} where {kind} belongs")
        return
    if result is None:
        raise InvalidShape("no result")
    if not isinstance(result, dict):
        raise InvalidShape("something that is not a result object")
    _check_alternatives(event, result)
    if isinstance(notes := result.get("additionalContext"), list):  # Of a `classic.*` event.
        _few(notes, "entries in additionalContext")
    if rule := _RESULT_RULES.get(event.name):
        rule(result, below if isinstance(below, dict) else {})


def _check_alternatives(event: Event, result: _Fields) -> None:
    """Where a result has two forms, the first field of each tells them apart."""
    if len(event.results) > 1:
        first, second = (form.required[0] for form in event.results)
        if (first in result) == (second in result):
            both, nor = ("both", "and") if first in result else ("neither", "nor")
            raise InvalidShape(f"{both} {{ {first} }} {nor} {{ {second} }}")
        check_fields(event.results[second in result], result)
    elif event.results:
        check_fields(event.results[0], result)
    elif event.gate and not fits("string|null", result.get("deny")):
        raise InvalidShape(f"deny must be a string, not {describe(result['deny'])}")


def _restamped(event: Event, result: _Fields, below: object) -> _Fields:
    """Undo whatever a hook did to the fields that only the host may write."""
    lower = below if isinstance(below, dict) else {}
    for name in (*event.stamped, "failure"):
        if name in lower and (name != "failure" or is_refusal(event, result)):
            if not same(result.get(name, _MISSING), lower[name]):
                result = {**result, name: lower[name]}
        elif name in result:
            result = dict(result)
            del result[name]
    return result


def _with_short_reason(event: Event, result: _Fields) -> _Fields:
    # A command's text is its output, however it exited.
    if event.refusal is None or event.name == "command.run":
        return result
    why = result.get(event.refusal.reason)
    if isinstance(why, str) and len(why) > MAX_REASON:
        return {**result, event.refusal.reason: why[:MAX_REASON]}
    return result


def _few(entries: Sequence[Any], what: str) -> Sequence[Any]:
    _check_count(len(entries), what)
    return entries


def _check_growth(before: int, after: int, what: str) -> None:
    """What was longer than the cap before may stay as long."""
    if after > before:
        _check_count(after, what)


def _check_count(count: int, what: str) -> None:
    if count > MAX_ENTRIES:
        raise InvalidShape(f"more than {MAX_ENTRIES:,} {what}")


def _provides_only_shrinks(before: _Fields, after: _Fields) -> None:
    had, has = before.get("provides", {}), after.get("provides", {})
    for name in ("themes", "bin"):
        _check_pin(name, had, has, "provides.")
    for name, entries in has.items():
        known = had.get(name, [])
        if same(entries, known):
            continue
        if (
            not isinstance(entries, list)
            or len(entries) > len(known)
            or any(entry not in known for entry in entries)
        ):
            raise InvalidShape(f"more in provides.{name[:64]}, where entries can only be removed")


def _message_keeps_its_frame(before: _Fields, after: _Fields) -> None:
    had, has = before.get("message", {}), after.get("message", {})
    for name in ("type", "name", "role", "isMeta"):
        _check_pin(name, had, has, "message.")
    if same(has.get("content"), had.get("content")):
        return
    _check_growth(len(_content(had)), len(_content(has)), "blocks")
    _check_growth(_inner_blocks(had), _inner_blocks(has), "blocks in a tool's result")
    if not same(_fixed_blocks(had), _fixed_blocks(has)):
        raise InvalidShape(
            "a changed block; only text, media and a tool result's content may change"
        )
    if _media(has) - _media(had):
        raise InvalidShape("new or changed media, which can only be dropped or moved")


def _context_is_short(before: _Fields, after: _Fields) -> None:
    if isinstance(context := after.get("context"), list):
        _few(context, "entries in context")


def _blocks(message: _Fields) -> list[_Fields]:
    return [each for each in _content(message) if isinstance(each, dict)]


def _content(holder: _Fields) -> list[Any]:
    return content if isinstance(content := holder.get("content"), list) else []


def _inner_blocks(message: _Fields) -> int:
    return sum(len(_content(block)) for block in _blocks(message))


def _media(message: _Fields) -> Counter[bytes]:
    return Counter(
        orjson.dumps(block, option=orjson.OPT_SORT_KEYS)
        for block in _blocks(message)
        if block.get("type") in _MEDIA
    )


def _fixed_blocks(message: _Fields) -> list[_Fields]:
    return [
        {**block, "content": None} if block.get("type") == "tool_result" else block
        for block in _blocks(message)
        if block.get("type") not in ("text", *_MEDIA)
    ]


def _context_is_kept(result: _Fields, below: _Fields) -> None:
    if "deny" in result:
        return
    context = result.get("context") or ()
    if not context and not below.get("context"):
        return
    if "" in _few(context, "entries in context"):
        raise InvalidShape("an empty entry in context")
    lower = below.get("context")
    if lower and fits("string[]", lower) and Counter(lower) - Counter(context):
        raise InvalidShape("a context without an entry that came from below")


def _sections_are_ordered(result: _Fields, below: _Fields) -> None:
    ids, in_session = set(), False
    for section in _few(result["sections"], "sections"):
        check_fields(_SECTION, section)
        if section["id"] in ids:
            raise InvalidShape(f"two sections with the id {section['id']!r:.64}")
        if in_session and section["scope"] == "shared":
            raise InvalidShape(f"the shared section {section['id']!r:.64} after a session section")
        ids.add(section["id"])
        in_session = section["scope"] == "session"


def _blocks_are_named(result: _Fields, below: _Fields) -> None:
    for block in _few(result["blocks"], "blocks"):
        check_fields(_BLOCK, block)


def _exit_code_is_a_byte(result: _Fields, below: _Fields) -> None:
    code = result.get("exitCode") or 0
    if code % 1 or not 0 <= code <= 255:
        raise InvalidShape("exitCode must be a whole number from 0 to 255")


def _one_verdict(result: _Fields, below: _Fields) -> None:
    if sum(result.get(verdict) is not None for verdict in ("allow", "ask", "deny")) > 1:
        raise InvalidShape("more than one of { allow }, { ask } and { deny }")


_SECTION = shape("id text:string|null scope:'shared'|'session'")
_BLOCK = shape("name text:string|null")
_NOT_OBJECTS = {"vcs.detect": "object|null", "vcs.list": "object[]"}

_Rule = Callable[[_Fields, _Fields], None]
_REWRITE_RULES: dict[str, _Rule] = {
    "plugin.register": _provides_only_shrinks,
    "prompt.submit": _context_is_short,
    "session.append": _message_keeps_its_frame,
}
_RESULT_RULES: dict[str, _Rule] = {
    "tool.call": _context_is_kept,
    "tool.run": _context_is_kept,
    "prompt.compose": _sections_are_ordered,
    "prompt.context": _blocks_are_named,
    "command.run": _exit_code_is_a_byte,
    "classic.PreToolUse": _one_verdict,
    "ui.render": lambda tree, below: check_tree(tree),
}
