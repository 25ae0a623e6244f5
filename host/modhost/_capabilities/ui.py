"""Messages and questions for a person, and the drawings that the embedder is showing."""

import time
from typing import TYPE_CHECKING, Any

import anyio

from modhost._base.errors import CallError, HookFailed, ModhostError
from modhost._base.records import Notice, Question
from modhost._capabilities.context import Context
from modhost._dispatch.cores import call_embedder
from modhost._dispatch.raising import ROOT
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.drawings import check_tree, walk
from modhost_abi.values import InvalidShape, Value, encode
from modhost_abi.wire.kinds import INVOKE
from modhost_abi.wire.records import Rejection

if TYPE_CHECKING:
    from modhost._mods.household import Household

_TEXT_CHARACTERS = 10_000
_MOST_DRAWINGS = 1024
_TOAST_MS = 4_000
_LONGEST_TOAST_MS = 60_000
_LATEST_NOTIFICATION_MS = 7 * 24 * 3_600_000
_HANDLERS = {
    ("ui.press", "Button"): "onPress",
    ("ui.press", "Markdown"): "onLinkPress",
    ("ui.input", "Input"): "onSubmit",
    ("ui.select", "Select"): "onSelect",
}

_Site = tuple[str, str, str]


def show(context: Context, e: dict[str, Any]) -> Value | None:
    """`ui.log`, `ui.toast`, `ui.status` and `ui.notify`."""
    copy, kind = context.copy, context.name.removeprefix("ui.")
    text, e = (e.get("text") or "")[:_TEXT_CHARACTERS], _timed(kind, e)
    details = {
        name: copy.hide(value[:200]) if isinstance(value, str) else value
        for name, value in e.items()
        if name != "text" and name in EVENTS[context.name].fields.types
        if isinstance(value, str | int | float)
    }
    if room := copy.has_room_for(text):
        copy.say(kind, text, **details)
    if kind != "notify":
        return None
    sent = room and copy.household.on_notice is not None
    return encode({"isSent": sent} | ({"channel": "host"} if sent else {"reason": "unavailable"}))


def _timed(kind: str, e: dict[str, Any]) -> dict[str, Any]:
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


def invalidate(context: Context, e: dict[str, Any]) -> None:
    if e["event"] not in EVENTS:
        raise CallError(f"{e['event']!r:.80} is not an event", "invalid")
    context.copy.household.drawings.invalidate(context.copy.name, e["event"])


async def ask(context: Context, e: dict[str, Any]) -> Value:
    """The bottom of the `AskUserQuestion` call that `ui.ask` makes."""
    household = context.copy.household
    if household.ask is None:
        raise CallError("there is nobody to ask; the session was opened without ask=", "unserved")
    try:
        [asked] = e["questions"]
        question = Question(
            f"{asked['question']:.{_TEXT_CHARACTERS}s}",
            tuple(f"{option['label']:.200s}" for option in asked["options"][:4]),
            f"{asked['header']:.12s}",
            bool(asked.get("multiSelect")),
            household.tenant.name,
            context.copy.name,
        )
    except (KeyError, TypeError, ValueError):
        raise CallError("a hook left the question malformed", "invalid") from None
    answer = await call_embedder(household, household.ask, question)
    if answer is None:
        return encode({"deny": "the question was dismissed"})
    text = ", ".join(answer) if isinstance(answer, list | tuple) else str(answer)
    return encode({"result": {"answers": {asked["question"]: text}}})


def answer_in(result: object, question: str) -> str:
    """A hook may have reworded the question, and the answer is filed under its words."""
    answers = result.get("answers") if isinstance(result, dict) else None
    if isinstance(answers, dict):
        answer = next(iter(answers.values())) if len(answers) == 1 else answers.get(question)
        if isinstance(answer, str):
            return answer
    raise CallError("the question was not answered", "denied")


class Drawings:
    """The handlers in the latest tree at each site, and the pace of redraws."""

    def __init__(self, household: "Household") -> None:
        self._household = household
        self._sites: dict[_Site, dict[tuple[str, str], tuple[str, int]]] = {}
        self._stale: dict[str, str] = {}  # Each event to announce, and a mod that asked for that.
        self._pacing: anyio.CancelScope | None = None

    def keep(self, e: dict[str, Any], tree: Any) -> Any:
        try:
            check_tree(tree, e["surface"])
        except InvalidShape as invalid:
            raise HookFailed(f"the ui.render tree cannot be drawn: {invalid}") from None
        self._sites.pop(_site(e), None)
        self._sites[_site(e)] = {
            (press["plugin"], node["props"].get("key")): (node["type"], press["handle"])
            for node in walk(tree)
            if (press := node.get("press")) and node.get("props")
        }
        if len(self._sites) > _MOST_DRAWINGS:
            del self._sites[next(iter(self._sites))]
        return tree

    async def act(self, name: str, e: dict[str, Any]) -> Value:
        """The core of `ui.press`, `ui.input` and `ui.select`: the element's own handler."""
        plugin, element = e.get("plugin", ""), e.get("element", "")
        kind, handle = self._sites.get(_site(e), {}).get((plugin, element), ("", 0))
        owners = [copy for copy in self._household.roster.copies if copy.name == plugin]
        if not (handler := _HANDLERS.get((name, kind))) or not owners:
            raise ModhostError(f"{plugin!r:.70} has drawn no {element!r:.70} that takes {name}")
        if e.get("kind") == "change":
            handler = "onInput"
        outcome = await owners[0].invoke(INVOKE, encode([handler, e]), ROOT, handle)
        if isinstance(outcome, Rejection) and outcome.failure is not None:
            why = owners[0].hide(str(outcome.failure))
            raise HookFailed(f"{plugin}: its {handler} {why}", plugin, outcome.failure.cause)
        return encode({field: e[field] for field in ("element", "value") if field in e})

    def outdate(self, mod: str) -> None:
        """The handlers in a mod's drawings go with the copy that drew them."""
        if any(plugin == mod for handlers in self._sites.values() for plugin, _ in handlers):
            self.invalidate(mod, "ui.render")

    def invalidate(self, mod: str, event: str) -> None:
        """Tell the embedder at once, or when the rate allows. The last word is never lost."""
        self._stale[event] = mod
        if self._pacing is None:
            self._pacing = anyio.CancelScope()
            self._announce()
            self._household.tasks.spawn(self._pace, self._pacing)

    def close(self) -> None:
        if self._pacing is not None:
            self._pacing.cancel()

    def _announce(self) -> bool:
        household, stale, self._stale = self._household, self._stale, {}
        for event, mod in stale.items():
            household.tasks.notify(household.on_notice, Notice("invalidate", mod, event))
        return bool(stale)

    async def _pace(self, scope: anyio.CancelScope) -> None:
        with scope:
            while True:
                await anyio.sleep(1 / self._household.limits.redraws_per_second)
                if not self._announce():
                    break
        self._pacing = None


def _site(e: dict[str, Any]) -> _Site:
    return (e["surface"], e.get("component", ""), e["requestId"])
