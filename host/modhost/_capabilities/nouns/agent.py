"""`$.agent`: subagents, which the embedder runs."""

from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost._capabilities.completing import with_tool_use_id


def _subagent(context: Context, call: ApiCall, e: Fields) -> Fields:
    usual = {"description": e["prompt"][:40], "subagentType": "general-purpose", "background": True}
    e = usual | e | {"fork": False}
    # Claude Code spawns through its Agent tool, and hooks may read that tool's arguments.
    as_a_call = {"subagent_type": e["subagentType"], "run_in_background": e["background"]}
    return with_tool_use_id(context, call, e | as_a_call | {"tool": "Agent"})


CAPABILITIES = {"spawn": Capability(complete=_subagent, once=True)}
