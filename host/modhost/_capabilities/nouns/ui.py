"""`$.ui`: messages, questions and panes for a person."""

import re
import time

from modhost._base.errors import CallError
from modhost._base.records import Question
from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost._capabilities.completing import signed, with_tool_use_id
from modhost._capabilities.cosmetic import always, noticed, plain_details, say_if_room
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.values import Value, encode

_TEXT_CHARACTERS = 10_000
_PANE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MOST_PANES = 16  # Of one mod.
_TOAST_MS = 4_000
_LONGEST_TOAST_MS = 60_000
_LATEST_NOTIFICATION_MS = 7 * 24 * 3_600_000


def show(context: Context, call: ApiCall, e: Fields) -> Value | None:
    """`ui.log`, `ui.toast`, `ui.status` and `ui.notify`."""
    kind = call.name.removeprefix("ui.")
    known = EVENTS[call.name].fields.types.keys() - {"text"}
    fields = {name: part for name, part in _timed(kind, e).items() if name in known}
    room = say_if_room(context, kind, e.get("text") or "", fields)
    if kind != "notify":
        return None
    sent = room and context.callbacks.on_notice is not None
    return encode({"isSent": sent} | ({"channel": "host"} if sent else {"reason": "unavailable"}))


def _timed(kind: str, e: Fields) -> Fields:
    if kind == "toast":
        timeout_ms = _TOAST_MS if e.get("timeoutMs") is None else e["timeoutMs"]
        if not 1 <= timeout_ms <= _LONGEST_TOAST_MS:
            raise CallError(f"timeoutMs must be from 1 to {_LONGEST_TOAST_MS:,}", "invalid")
        return e | {"timeoutMs": timeout_ms}
    if kind == "notify":
        delay_ms, ahead_ms = e.get("delayMs") or 0, (e.get("at") or 0) - time.time() * 1000
        if delay_ms < 0 or max(delay_ms, ahead_ms) > _LATEST_NOTIFICATION_MS:
            raise CallError("a notification can be from now to 7 days ahead", "invalid")
    return e


def invalidate(context: Context, call: ApiCall, e: Fields) -> None:
    if e["event"] not in EVENTS:
        raise CallError(f"{e['event']!r:.80} is not an event", "invalid")
    context.redraws.invalidate(context.caller.mod, e["event"])


async def ask(context: Context, call: ApiCall, e: Fields) -> Value:
    """The bottom of the `AskUserQuestion` call that `ui.ask` makes."""
    callbacks = context.callbacks
    if callbacks.ask is None:
        raise CallError("there is nobody to ask; the session was opened without ask=", "unserved")
    try:
        [asked] = e["questions"]
        question = Question(
            f"{asked['question']:.{_TEXT_CHARACTERS}s}",
            tuple(f"{option['label']:.200s}" for option in asked["options"][:4]),
            f"{asked['header']:.12s}",
            bool(asked.get("multiSelect")),
            context.caller.tenant,
            context.caller.mod,
        )
    except (KeyError, TypeError, ValueError):
        raise CallError("a hook left the question malformed", "invalid") from None
    answer = await callbacks.call(callbacks.ask, question)
    if answer is None:
        return encode({"deny": "the question was dismissed"})
    text = ", ".join(answer) if isinstance(answer, list | tuple) else str(answer)
    return encode({"result": {"answers": {asked["question"]: text}}})


def _answer_in(context: Context, e: Fields, result: Fields) -> Value:
    """A hook may have reworded the question, and the answer is filed under its words."""
    outcome, question = result.get("result"), e["questions"][0]["question"]
    answers = outcome.get("answers") if isinstance(outcome, dict) else None
    if isinstance(answers, dict):
        answer = next(iter(answers.values())) if len(answers) == 1 else answers.get(question)
        if isinstance(answer, str):
            return encode(answer)
    raise CallError("the question was not answered", "denied")


def _own_element(context: Context, call: ApiCall, e: Fields) -> Fields:
    element = {"component": "Pane", "element": e.pop("key"), "plugin": context.caller.mod}
    return signed(context, call, e | element)


def _open(context: Context, call: ApiCall, e: Fields) -> Value:
    panes, mod, id = context.panes, context.caller.mod, e["id"]
    if not _PANE_ID.fullmatch(id):
        raise CallError("a pane's id is 1 to 64 letters, digits, _ and -", "invalid")
    if (owner := panes.owner_of(id)) not in (None, mod):
        return encode({"isPlaced": False, "reason": f"{owner} has a pane with that id"})
    if owner is None and len(panes.of(mod)) >= _MOST_PANES:
        raise CallError(f"a mod may have {_MOST_PANES} panes open; close one first", "limit")
    pane = plain_details(context, e | {"title": e.get("title") or id}) | {"id": id, "plugin": mod}
    if not context.reporter.has_room_for(len(encode(pane))):
        raise CallError("past Limits.log_bytes_per_second", "limit")
    panes.open({"title": id} | pane, is_loaded=context.mod_order.named(mod) is not None)
    return encode({"isPlaced": True})


def _close(context: Context, call: ApiCall, e: Fields) -> None:
    if context.panes.owner_of(e["id"]) == context.caller.mod:
        context.panes.close(e["id"])


def _panes(context: Context, call: ApiCall, e: Fields) -> Value:
    state = {"isPlaced": True, "isShown": True, "isFocused": False}
    own = context.panes.of(context.caller.mod)
    return encode([{"id": pane["id"], "title": pane["title"]} | state for pane in own])


def _copied(told: bool) -> Fields:
    return {"isCopied": told} | ({} if told else {"reason": "unavailable"})


CAPABILITIES = {
    **dict.fromkeys(("log", "toast", "status", "notify"), Capability(show)),
    "invalidate": Capability(invalidate),
    "ask": Capability(ask, sealed=True, complete=with_tool_use_id, resolve=_answer_in),
    "open": Capability(_open),
    "close": Capability(
        _close, complete=lambda context, call, e: e | {"origin": {"kind": "plugin"}}
    ),
    "panes": Capability(_panes),
    "focus": noticed(lambda told: {}, _own_element),
    "scroll": always({}, signed),
    "blit": always({}),
    "selection": always(None),
    "copy": noticed(_copied),
    "notice": noticed(),
    "cancelNotify": noticed(lambda told: {"isSent": told}),
}
