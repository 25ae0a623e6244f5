"""Every event that the host knows by name. `fields.py` explains the notation."""

from collections.abc import Iterator
from typing import Any

from modhost_abi.events.classic import RAISED_BY
from modhost_abi.events.event import DENY, ENVELOPE, Event, Refusal
from modhost_abi.events.fields import shape


def _event(name: str, fields: str, *results: str, **facts: Any) -> Event:
    facts.setdefault("gate", "refusal" in facts)
    facts.setdefault("stamped", ("plugin", "ceiling", "by", "review"))
    return Event(name, shape(fields), tuple(map(shape, results)), **facts)


def _op(name: str, fields: str = "", **facts: Any) -> Event:
    return Event(name, shape(fields), ENVELOPE, DENY, op=True, gate=True, **facts)


def _unserved(name: str, fields: str, *results: str, **facts: Any) -> Event:
    return _event(name, fields, *results, served=False, **facts)


def _unserved_op(name: str, fields: str = "") -> Event:
    return _op(name, fields, served=False)


_TOOL_WAIT_MS = 20 * 60_000
_TOOL = "!tool !tool_use_id !agentId? requestMeta?:object"
_TOOL_RESULTS = ("result:any context?:string[]", "deny")
_CHECK = (
    "!tool !input:any !tool_use_id? !agentId? !isReadOnly?:boolean !approver?:any !ceiling?:any"
    " !isCeilingUnread?:boolean !op?:any"
)
_DECISION = "decision:'allow'|'ask'|'deny' reason?"
_DENIED = Refusal("reason", {"decision": "deny"})
_NOT_OFFERED = Refusal(marks={"isOffered": False})
_CONSUMED = Refusal("consumed")

_TOOLS = (
    _event("tool.call", _TOOL, *_TOOL_RESULTS, refusal=DENY, await_ms=_TOOL_WAIT_MS),
    _event("tool.run", _TOOL, *_TOOL_RESULTS, refusal=DENY, await_ms=_TOOL_WAIT_MS, sealed=True),
    _event("tool.check", _CHECK, _DECISION, refusal=_DENIED, await_ms=_TOOL_WAIT_MS),
    _unserved("tool.judge", _CHECK, _DECISION, refusal=_DENIED, await_ms=_TOOL_WAIT_MS),
    _event(
        "tool.describe",
        "!tool description isDeferred?:boolean !provider:any !mcpServer?:any",
        "description isDeferred?:boolean breakPromptCache?:boolean",
        feeds_model=True,
    ),
    _event(
        "tool.offer",
        "!tool !provider:any !agentId? !subagentType?",
        "isOffered:boolean",
        refusal=_NOT_OFFERED,
    ),
    _event("history.result", "!tool_use_id", "result:any", feeds_model=True),
)

_MCP_RESULTS = ("result:any isError?:boolean", "deny")
_MCP = (
    _event("mcp.readResource", "uri query?", *_MCP_RESULTS, refusal=DENY, await_ms=_TOOL_WAIT_MS),
    _event(
        "mcp.getPrompt",
        "!name arguments:object",
        *_MCP_RESULTS,
        refusal=DENY,
        await_ms=_TOOL_WAIT_MS,
    ),
    _event("mcp.askClient", "!method params:object", "params:object", "deny", refusal=DENY),
    _event("mcp.tellClient", "!method result:object", "result:object", "deny", refusal=DENY),
)

_PROMPTS = (
    _event(
        "prompt.submit",
        "text context?:string[] !origin:any !wait:boolean !turnId? !attachments?:array"
        " !command?:any !isMeta?:boolean",
        "text context?:string[]",
        "drop",
        refusal=Refusal("drop"),
        late_refusal_fails=True,
    ),
    _event(
        "prompt.compose",
        "!model promptModel:any surfaces:array tools:array outputStyle:any traits:any",
        "sections:object[]",
        feeds_model=True,
        privileged=True,
    ),
    _event(
        "prompt.section",
        "!name text:string|null",
        "text:string|null breakPromptCache?:boolean",
        feeds_model=True,
        privileged=True,
    ),
    _event(
        "prompt.context",
        "blocks:object[] instructionFiles?:array",
        "blocks:object[] instructionFiles?:array",
        feeds_model=True,
        privileged=True,
    ),
    _unserved(
        "prompt.attachment",
        "!type !origin:any !agentId? !detail?:any text",
        "text:string|null",
        feeds_model=True,
    ),
    _unserved(
        "prompt.mention",
        "!mention:any !agentId? path offset?:number limit?:number",
        "type:any context?:string[]",
        "deny",
        refusal=DENY,
    ),
    _unserved("skill.prompt", "skill text source:any frontmatter:any", "text", feeds_model=True),
    _unserved("attribution.text", "kind text", "text", feeds_model=True),
    _event(
        "prompt.fill",
        "text mode:'replace'|'append'|'insert' decorations?:array cursor?:number !origin:any",
        "isFilled:boolean",
        refusal=Refusal(marks={"isFilled": False}),
    ),
    _event(
        "prompt.suggest",
        "text !origin:any",
        "isShown:boolean",
        refusal=Refusal(marks={"isShown": False}),
    ),
    _unserved(
        "prompt.edit",
        "text cursor:number start:number end:number inputText !origin:any !key?:any",
        "text cursor:number decorations?:array",
        feeds_model=True,
        budget_ms=50,
    ),
    _unserved("prompt.change", "!text !cursor:number !origin:any", "text", feeds_model=True),
    _unserved(
        "prompt.autocomplete",
        "!text !cursor:number !token !start:number",
        "suggestions:object[]",
        feeds_model=True,
    ),
)

_TURNS = (
    _event("turn.start", "text turnId !agentId?", "turnId"),
    _event(
        "turn.step",
        "model effort?:string|number !turnId !index:number !messageCount:number !agentId?",
        "answer turnId? index?:number toolUses?:object[] stopReason? usage?:object",
        stream=True,
        feeds_model=True,
    ),
    _event(
        "turn.complete",
        "answer durationMs:number isAborted:boolean turnId reason usage?:object !agentId?",
        "text usage?:object",
    ),
    _event(
        "command.run",
        "args !command !origin:any !presentation:object",
        "text? context?:string[] exitCode?:number isTextDisplayOnly?:boolean",
        refusal=Refusal("text", {"exitCode": 1}),
    ),
    _event(
        "command.describe",
        "description argumentHint? isHidden:boolean !command !immediate:boolean !provider:any",
        "description argumentHint? isHidden:boolean",
    ),
    _unserved(
        "config.set",
        "value:any !key !previous:any !provider:any !origin:any",
        "value:any",
        "deny",
        refusal=DENY,
        late_refusal_fails=True,
    ),
    _unserved(
        "config.describe",
        "label description? isHidden:boolean !key !provider:any",
        "label description? isHidden:boolean",
    ),
    _unserved(
        "agent.offer",
        "agent description source:any !provider:any !agentId?",
        "isOffered:boolean",
        refusal=_NOT_OFFERED,
    ),
    _unserved(
        "agent.spawn",
        "prompt description subagentType model? background:boolean cwd? !tool_use_id !provider:any"
        " !parentModel !parentAgentId? !permissionMode? !fork:any !name? !isTeammate?:boolean"
        " !workflow?:any !resume?:any",
        "model agentId? teammateId?",
        "deny",
        refusal=DENY,
        late_refusal_fails=True,
    ),
    _unserved(
        "agent.report",
        "text !agentId !parentAgentId? !subagentType !provider:any !status:any",
        "text",
        "consumed",
        refusal=_CONSUMED,
    ),
)

_SESSIONS = (
    _event("session.start", "cwd surface:string|null isInteractive:boolean", "cwd"),
    _event("session.end", "!reason !sessionId !resume:object", "sessionId"),
    _event("session.stop", "!isTurnRunning:boolean"),
    _event("session.measure", "context:any rateLimits:any changed:any", "changed:any"),
    # Only a mod's own note can be denied. A row of the conversation has to be stored or fail.
    _event(
        "session.append",
        "message:object !door !origin:any !uuid !agentId?",
        "message:object uuid?",
        "deny",
        refusal=DENY,
        gate=False,
        feeds_model=True,
        privileged=True,
    ),
    _event(
        "session.compact",
        "instructions? messages:array !trigger !agentId?",
        "messages:array tokensBefore?:number tokensAfter?:number usage?:object",
        "skip",
        refusal=Refusal("skip"),
        privileged=True,
    ),
    _unserved(
        "session.receive",
        "text !origin:any !event?:any !agentId?",
        "text",
        "consumed",
        refusal=_CONSUMED,
    ),
    _unserved(
        "session.send",
        "to text !origin:any !agentId?",
        "isDelivered:boolean reason?",
        refusal=Refusal("reason", {"isDelivered": False}),
    ),
    _unserved("session.attach", "!surface !clientId !viewport?:object", "clientId"),
    _unserved("session.detach", "!surface !clientId !reason", "clientId"),
    _unserved("session.load", ""),
    _unserved("session.state", ""),
    _event(
        "plugin.register",
        "!name !tier !root !version? !provenance:any !uses:object !unread:any !hosts:any"
        " !requiredByOrganization?:boolean provides:object",
        "allow:true",
        "refuse",
        refusal=Refusal("refuse"),
        privileged=True,
        await_ms=10_000,
    ),
    _event("engine.create", "plugins:string[]", stamped=()),
    _unserved_op("telemetry.log", "!to event props?:object attributes?:object"),
    _unserved_op("telemetry.mark", "feature kind reason? props?:object"),
)

_VERSION_CONTROL = (
    _unserved("vcs.detect", "!path"),
    _unserved(
        "vcs.diff",
        "!path !vcs:any !base:any !paths?:array !isStatOnly?:boolean",
        "files:any",
        "unknown:any",
    ),
    _unserved(
        "vcs.isolate", "name from:any base", "path", "deny", refusal=DENY, late_refusal_fails=True
    ),
    _unserved("vcs.list", "!path"),
    _unserved(
        "vcs.status", "!path !name? !vcs?:any !since?:any !agentId?", "changes:any", "unknown:any"
    ),
    _unserved(
        "vcs.release",
        "!path !name !vcs:any !agentId? !isDiscard:boolean !reason",
        "isReleased:true note?",
        "kept",
        refusal=Refusal("kept"),
        late_refusal_fails=True,
    ),
)

_PRESS = "!plugin element component requestId surface"
_CLIENT = "!surface !component !requestId !element !module"
_MOVE: dict[str, Any] = {"refusal": DENY, "late_refusal_fails": True}

_INTERFACE = (
    _event(
        "ui.render",
        "!surface !component !requestId !viewport?:object !plugin? props:object",
        stamped=(),
        await_ms=30_000,
    ),
    _unserved("ui.resolve", "surface component", stamped=()),
    _event("ui.press", f"{_PRESS} link?:object", "element", owned=True),
    _event("ui.input", f"{_PRESS} kind:'change'|'submit' value", "element value", owned=True),
    _event("ui.select", f"{_PRESS} value", "element value", owned=True),
    _event("ui.focus", "element? !component !requestId !plugin? !origin:any", owned=True, **_MOVE),
    _event("ui.scroll", "offset:number by:number requestId !origin:any !pointer?:any", **_MOVE),
    _unserved("ui.message", f"{_CLIENT} data:any", own_only=True),
    _unserved("ui.fault", f"{_CLIENT} !phase !reason", own_only=True),
    _unserved("ui.pointer", "x:number y:number", own_only=True),
    _unserved("ui.tip", ""),
    _unserved("ui.offer", ""),
)

_SERVED_OPS = (
    _op("fs.read", "path as:'text'|'bytes' offset?:number length?:number"),
    _op("fs.write", "path text"),
    _op("fs.list", "path"),
    _op("fs.exists", "path"),
    _op("fs.stat", "path resolve:boolean"),
    _op("store.get", "key"),
    _op("store.set", "key value:any ttlMs?:number"),
    _op("store.increment", "key by:number ttlMs?:number"),
    _op("store.compareAndSet", "key expected:any value:any ttlMs?:number"),
    _op("store.delete", "key"),
    _op("store.keys"),
    _op("state.get", "!plugin !key !id?:string|number"),
    _op(
        "state.set",
        "!plugin !key !id?:string|number !previous?:any value:any ifVersion?:number",
        late_refusal_fails=True,
    ),
    _op("clock.now"),
    *(_op(f"clock.{method}", "ms:number") for method in ("sleep", "after", "every")),
    _op("http.fetch", "url init?:object"),
    _op("process.run", "argv:string[] init?:object"),
    _op("process.spawn", "argv:string[] cwd? env?:object input?", stream=True),
    _op("env.get", "!name"),
    _op("env.set", "!name value?", late_refusal_fails=True),
    _op(
        "model.complete",
        "model prompt system? maxTokens?:number effort?:string|number timeoutMs?:number"
        " promptBlocks?:object[] systemBlocks?:object[]",
    ),
    _op("model.classify", "text labels:string[] options?:object"),
    _op("model.fork", "prompt effort?:string|number"),
    _op("tool.register", "name description inputSchema?:object isDeferred?:boolean"),
    _op("tool.list", await_ms=30_000),
    _op("command.register", "name description argumentHint? immediate?:boolean"),
    _op("command.list"),
    _op("session.context"),
    *(_op(f"session.{fact}") for fact in ("id", "cwd", "root", "model", "turns", "version")),
    _op("session.surfaces"),
    _op("session.surface"),
    _op("session.messages", "agentId? as? last?:number after?:any"),
    _op("session.usage", "breakdown?:any columns?:number"),
    _op("turn.abort", "turnId"),
    _op("ui.log", "text to:'transcript'|'debug'"),
    _op("ui.invalidate", "event"),
    _op("ui.toast", "text timeoutMs?:number"),
    _op("ui.status", "text?"),
    _op("ui.notify", "text title? key? delayMs?:number at?:number untilBack?:any"),
    _op("settings.read", "!source? !layers?:any"),
    _op("ui.cancelNotify", "key"),
    _op("ui.notice", "tool_use_id text?"),
    _op("ui.open", "!id title? rows?:number columns?:number"),
    _op("ui.close", "!id !origin?:any"),
    _op("ui.panes"),
    _op("ui.selection"),
    _op("ui.copy", "text surface?"),
    _op("ui.blit", "requestId key"),
    _op("prompt.read"),
    _op("prompt.paint", "text? decorations:array"),
    _op("theme.set"),
    _op("theme.clear"),
    _op("audio.play", "clip:object shouldLoop:boolean gain?:number"),
    _op("audio.speak", "text voice?"),
)

_UNSERVED_OPS = (
    _unserved_op("wasm.compile", "!path? base64"),
    _unserved_op("fs.ancestors", "names:string[] of? below?"),
    _unserved_op("process.hookEnv"),
    _unserved_op("config.list"),
    _unserved_op("mcp.call", "server tool args:object"),
    _unserved_op("mcp.connect", "!server !provider?:any"),
    _unserved_op("agent.register", "name description prompt tools?:array model?"),
    _unserved_op("agent.call", "tool input:any !agentId?"),
    _unserved_op("agent.list"),
    _unserved_op("agent.limits"),
    *(_unserved_op(f"session.{x}") for x in ("repo", "info", "machine", "identity", "authorize")),
    _unserved_op("ui.place", "id"),
    _unserved_op("ui.view", "agentId?"),
)

_BLOCKING = """PostToolUse PostToolBatch PermissionRequest UserPromptSubmit UserPromptExpansion Stop
    SubagentStop PreModelSwitch WorktreeCreate PreCompact TeammateIdle TaskCreated TaskCompleted
    Elicitation ElicitationResult ConfigChange PreSkillShellCommand"""
_NOTIFYING = """PostToolUseFailure PermissionDenied SessionStart Setup SubagentStart PostModelSwitch
    MessageDisplay SessionEnd StopFailure Notification PostCompact InstructionsLoaded
    WorktreeRemove CwdChanged FileChanged DirectoryAdded Interrupt"""


def _classic() -> Iterator[Event]:
    """The events that the reference host also hands to the hooks in its settings files."""
    yield _event(
        "classic.PreToolUse",
        _TOOL,
        "allow?:true ask? deny? updatedInput?:object additionalContext?:string[]",
        refusal=DENY,
        privileged=True,
        await_ms=_TOOL_WAIT_MS,
    )
    fields = shape("hook_event_name session_id transcript_path cwd")
    results = (shape("block? preventContinuation?:boolean stopReason? additionalContext?:array"),)
    for names, gate in ((_BLOCKING, True), (_NOTIFYING, False)):
        for name in names.split():
            yield Event(
                f"classic.{name}",
                fields,
                results,
                Refusal("block"),
                gate=gate,
                served=f"classic.{name}" in RAISED_BY,
                privileged=True,
            )


_ENGINE = (*_TOOLS, *_MCP, *_PROMPTS, *_TURNS, *_SESSIONS, *_VERSION_CONTROL, *_INTERFACE)

EVENTS: dict[str, Event] = {
    event.name: event for event in (*_ENGINE, *_SERVED_OPS, *_UNSERVED_OPS, *_classic())
}
NOUNS = frozenset(name.partition(".")[0] for name in EVENTS)


def suggest(name: str) -> str | None:
    """The event that a misspelt name most likely means."""
    import difflib  # Slow to import, and only needed for an error.

    return next(iter(difflib.get_close_matches(name[:100], EVENTS, n=1, cutoff=0.75)), None)
