"""What is given to an agent from outside, as the mods leave it."""

from collections.abc import Awaitable, Callable, Container, Mapping
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from modhost import Session
from modhost.integrations._langchain import forms, history, messages, submitting
from modhost.integrations._langchain.endings import has_run
from modhost.integrations._shared import turn_in
from modhost.turns import Turn

State = Mapping[str, Any]
Read = Callable[[], Awaitable[State]]  # Gives the thread's stored state.

_NEED_NODES = ("prompt.submit", "session.append", "turn.start", "turn.complete")

# The sessions that have counted a thread's earlier prompts, for `$.session.turns`.
_counted: WeakSet[Session] = WeakSet()
_unprompted: WeakSet[Turn] = WeakSet()


class Run(NamedTuple):
    input: Any
    turn: Turn | None = None  # The one that it begins.
    lean: bool = False  # Whether it can do without the middleware's nodes.


async def begun(
    given: Any, session: Session, read: Read, may_be_lean: bool, whole: RunnableConfig
) -> Run:
    """Begin the turn of a run that has this input. Raises `PromptDropped`."""
    fields = dict(forms.fields(given))
    if "__root__" in fields:  # It is no state, as LangGraph will say.
        return Run(given)
    new = forms.read(fields.get("messages"))
    state: State = {}
    turn, fresh = submitting.turn_for(session, new, whole)
    lean = may_be_lean and not any(map(session.hears, _NEED_NODES))
    try:
        if not lean or session not in _counted or any(map(messages.is_result, new)):
            if unfinished := (state := await read()).get("mod_turn"):
                await turn_in(session, unfinished).complete(reason="aborted")
            _counted.add(session)
        final = await _submitted(turn, state, new, fresh)
    except BaseException as error:
        await turn.fail(error)
        raise
    if not new:
        _unprompted.add(turn)
    else:
        fields["messages"] = forms.rewritten(fields["messages"], new, final)
    return Run(fields | {"mod_turn": turn.id, "mod_lean": lean}, turn, lean)


async def begun_ahead(given: Any, session: Session, read: Read, nodes: Container[str]) -> Run:
    """`begun`, for an outer graph, whose agent takes the turn over."""
    turn, begins = turn_in(session), False

    async def edit(new: list[BaseMessage]) -> list[BaseMessage]:
        nonlocal begins
        fresh = submitting.first_to_submit(session, new)
        if turn.hears_prompts and any(map(messages.is_prompt, new[fresh:])):
            begins, final = True, await _submitted(turn, await read(), new, fresh)
            for at in range(fresh, len(new)):
                if final[at] is not new[at]:
                    final[at] = submitting.marked(session, final[at])
            return final
        if turn.hears_prompts or (turn.hears_results and any(map(messages.is_result, new))):
            return await _judged(turn, await read(), new)
        return new

    try:
        given = await forms.edited(given, edit, nodes)
    except BaseException as error:
        await turn.fail(error)
        raise
    if not begins:
        await turn.complete()
    return Run(given, turn if begins else None)


async def reviewed(
    update: Any,
    session: Session,
    read: Read,
    *,
    only: Callable[[BaseMessage], bool] | None = None,
    nodes: Container[str] | None = None,
    marks_prompts: bool = False,
) -> Any:
    """An update of a thread's state, or a `Command` with one. It begins no turn.

    Mods get `only` those messages, and those of a `Send` only for these `nodes`. An outer graph
    `marks_prompts`, which its agent would otherwise take for new ones.
    """
    state: State = {}

    async def edit(new: list[BaseMessage]) -> list[BaseMessage]:
        nonlocal state
        final, fresh = await _judged(turn, state, new, only), history.unanswered(new)
        for at, message in enumerate(final):
            if only and not only(new[at]):
                continue
            # Another session may resume the thread, and must know which results have passed.
            if messages.is_result(message) and session.hears("tool.call"):
                final[at] = history.marked(message)
            if messages.is_prompt(message) and at >= fresh and marks_prompts and turn.hears_prompts:
                final[at] = submitting.marked(session, message)
        state = {"messages": _merged(state, final)[0]}  # A later part may answer a call in this.
        return final

    async with turn_in(session) as turn:
        if not (is_for_mods(update, nodes) and (turn.hears_prompts or turn.hears_results)):
            return update
        state = await read()
        return await forms.edited(update, edit, nodes)


def having(state: State) -> Read:
    async def read() -> State:
        return state

    return read


def awaits_its_prompt(turn: Turn) -> bool:
    """Its input had no messages, so a middleware is to write them."""
    return turn in _unprompted and not has_run(turn)


async def written(update: Any, turn: Turn, state: State) -> Any:
    """What a node of the agent returns, with the mods' edits."""

    async def edit(new: list[BaseMessage]) -> list[BaseMessage]:
        if not awaits_its_prompt(turn):
            return await _judged(turn, state, new)
        _unprompted.discard(turn)
        return await _submitted(turn, state, new, history.unanswered(new))

    return await forms.edited(update, edit)


def is_for_mods(update: Any, nodes: Container[str] | None = None) -> bool:
    """Whether it has a prompt or a tool's result."""
    found = forms.messages_in(update, nodes)
    return any(messages.is_prompt(each) or messages.is_result(each) for each in found)


async def _submitted(turn: Turn, state: State, new: list[BaseMessage], fresh: int) -> list[Any]:
    """The prompts from `fresh` on are the turn's own."""
    if state or fresh:
        replaced = {message.id for message in new[fresh:]} - {None}
        earlier = [m for m in _merged(state, new[:fresh])[0] if m.id not in replaced]
        turn.update(history=partial(messages.rows, earlier))
    final = await _judged(turn, state, new[:fresh]) + new[fresh:]
    prompts = [at for at in range(fresh, len(new)) if messages.is_prompt(new[at])]
    for at in prompts:
        final[at] = await history.submitted(turn, new[at], last=at == prompts[-1])
    return final


async def _judged(
    turn: Turn,
    state: State,
    new: list[BaseMessage],
    only: Callable[[BaseMessage], bool] | None = None,
) -> list[Any]:
    if not new:
        return []
    whole, places = _merged(state, new)
    chosen = [at for at in places if not only or only(whole[at])]
    changed = await history.reviewed(turn, whole, chosen)
    return [changed.get(at, message) for at, message in zip(places, new, strict=True)]


def _merged(state: State, new: list[BaseMessage]) -> tuple[list[BaseMessage], list[int]]:
    """The history to come, and where each of `new` lies in it. One that has a stored message's id
    takes its place, so a result that a model has read stays an old one."""
    whole = messages.stored(state)
    by_id = {message.id: at for at, message in enumerate(whole) if message.id}
    places = []
    for message in new:
        places.append(at := by_id.pop(message.id or "", len(whole)))
        whole[at : at + 1] = [message]
    return whole, places
