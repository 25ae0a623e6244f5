"""Before any hook hears a `$` call: the checks on its pinned fields, and what the host adds."""

import os
from collections.abc import Callable
from typing import Any

from modhost._base.errors import CallError
from modhost._base.grants import remedy
from modhost._capabilities.context import Context
from modhost._capabilities.provided import answerer_for
from modhost._dispatch.defaults import completed

_Fields = dict[str, Any]


def complete(context: Context, e: _Fields) -> _Fields:
    step = _STEPS.get(context.name)
    return e if step is None else step(context, e)


async def with_facts(context: Context, e: _Fields) -> _Fields:
    """Add what has to be asked of the embedder."""
    if context.name == "session.compact":
        transcript = answerer_for(context, "session.messages")
        return e | {"messages": await transcript({}) if transcript else []}
    if context.name == "prompt.compose":
        provider = None if "model" in e else answerer_for(context, "session.model")
        model = await provider({}) if provider else e.get("model", "")
        blank: _Fields = {"surfaces": [], "tools": [], "outputStyle": None, "traits": []}
        return {"model": model, "promptModel": model} | blank | e
    return e


def _absolute_path(context: Context, e: _Fields) -> _Fields:
    path = os.path.join(context.copy.household.cwd, e["path"])
    return e | {"path": os.path.normpath("/" + path.lstrip("/"))}


def _scanned_variable(context: Context, e: _Fields) -> _Fields:
    program = context.copy.program
    names = program.scan.env_reads if context.name == "env.get" else program.scan.env_writes
    if not program.unscanned and e["name"] not in names:
        raise CallError(f"$.{context.name} takes a literal name as its first argument")
    return e


def _scanned_state(context: Context, e: _Fields) -> _Fields:
    copy = context.copy
    if e["plugin"] != copy.name and not copy.program.unscanned:
        if (e["plugin"], e["key"]) not in copy.program.scan.state_reads:
            raise CallError("another mod's state is read by a literal plugin and key")
    return e


def _state_write(context: Context, e: _Fields) -> _Fields:
    # Its hooks get `previous`, so a write to another mod's cell would be a read of it.
    if e["plugin"] != context.copy.name:
        raise CallError(f"only {e['plugin']:.64} may write its own state")
    cell = context.copy.household.state.current(e)
    return e | {"previous": cell[0].data} if cell else e


def _granted_tool(context: Context, e: _Fields) -> _Fields:
    # Not left to the bottom of the chain, since a hook may be the whole of a tool.
    if not context.copy.resident.grants.allows_tool(e["tool"]):
        grant = remedy("tool.call", scope=e["tool"][:100])
        raise CallError(f"that tool is not granted; it needs {grant}", "ungranted")
    return _tool_use(context, e)


def _tool_use(context: Context, e: _Fields) -> _Fields:
    return completed(context.copy.household, "tool.call", e)


def _subagent(context: Context, e: _Fields) -> _Fields:
    usual = {"description": e["prompt"][:40], "subagentType": "general-purpose", "background": True}
    return _tool_use(context, usual | e | {"fork": False})


def _signed(context: Context, e: _Fields) -> _Fields:
    origin: _Fields = {"kind": "plugin", "name": context.copy.name}
    if e.pop("asUser", None) and context.name == "prompt.submit":
        origin["asUser"] = True
    return completed(context.copy.household, context.name, e | {"origin": origin})


def _own_element(context: Context, e: _Fields) -> _Fields:
    return _signed(context, e | {"element": e["key"], "plugin": context.copy.name})


def _when_idle(context: Context, e: _Fields) -> _Fields:
    if context.flight is not None and context.flight.event.name == "command.run":
        raise CallError("it waits for an idle session, so a command.run hook cannot call it")
    return _signed(context, e)


_STEPS: dict[str, Callable[[Context, _Fields], _Fields]] = {
    **{f"fs.{op}": _absolute_path for op in ("read", "write", "list", "exists", "stat")},
    "env.get": _scanned_variable,
    "env.set": _scanned_variable,
    "state.get": _scanned_state,
    "state.set": _state_write,
    "tool.call": _granted_tool,
    "ui.ask": _tool_use,
    "prompt.submit": _when_idle,
    "command.run": _when_idle,
    **dict.fromkeys(("session.send", "prompt.fill", "prompt.suggest", "config.set"), _signed),
    "ui.focus": _own_element,
    "ui.scroll": _signed,
    "ui.close": lambda context, e: e | {"origin": {"kind": "plugin"}},
    "agent.spawn": _subagent,
    "session.append": lambda context, e: _signed(context, e | {"door": "note"}),
    "session.compact": lambda context, e: e | {"trigger": "plugin"},
}
