"""`$.tool`: registering, listing and calling tools."""

from modhost._base.errors import CallError
from modhost._base.grants import remedy
from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost._capabilities.completing import with_tool_use_id
from modhost._capabilities.registry import check_size, register
from modhost._capabilities.tool_checks import check_schema, full_name, name_fault
from modhost_abi.values import Value, encode


def _register(context: Context, call: ApiCall, e: Fields) -> Value:
    mod = context.caller.mod
    if fault := name_fault(mod, e["name"]):
        raise CallError(fault, "invalid")
    check_size(e)
    check_schema(e.get("inputSchema") or {})
    register(context, call, e, name := full_name(mod, e["name"]), "tools")
    if (member := context.mod_order.named(mod)) and member.instance is context.instance:
        context.redraws.invalidate(mod, "tool.list")  # A load is announced by its status.
    return encode({"tool": name})


def _list(context: Context, call: ApiCall, e: Fields) -> Value | None:
    return context.value(
        [
            {"name": name, "description": each.description, "mcp": True}
            for instance in call.sender.chain.running
            for name, each in instance.tools.items()
        ]
    )


def _granted(context: Context, call: ApiCall, e: Fields) -> Fields:
    # Not left to the bottom of the chain, since a hook may be the whole of a tool.
    if not context.grants.allows_tool(e["tool"]):
        grant = remedy("tool.call", scope=e["tool"][:100])
        raise CallError(f"that tool is not granted; it needs {grant}", "ungranted")
    return with_tool_use_id(context, call, e)


CAPABILITIES = {
    "register": Capability(_register, sealed=True),
    "list": Capability(_list),
    "call": Capability(complete=_granted),
}
