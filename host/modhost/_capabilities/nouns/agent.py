"""`$.agent`: subagents, which the embedder runs."""

from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost._capabilities.completing import with_tool_use_id


def _subagent(context: Context, call: ApiCall, e: Fields) -> Fields:
    usual = {"description": e["prompt"][:40], "subagentType": "general-purpose", "background": True}
    return with_tool_use_id(context, call, usual | e | {"fork": False})


CAPABILITIES = {"spawn": Capability(complete=_subagent, once=True)}
