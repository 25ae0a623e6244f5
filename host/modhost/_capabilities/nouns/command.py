"""`$.command`: registering, listing and running commands."""

from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost._capabilities.completing import signed_outside_commands
from modhost._capabilities.registry import register
from modhost_abi.values import Value, encode


def _register(context: Context, call: ApiCall, e: Fields) -> Value:
    register(context, call, e, e["name"], "commands")
    return encode({"command": e["name"]})


def _list(context: Context, call: ApiCall, e: Fields) -> Value | None:
    return context.value(
        [
            {"name": name, "description": each.description, "source": "plugin", "plugin": each.mod}
            for instance in call.sender.chain.running
            for name, each in instance.commands.items()
        ]
    )


CAPABILITIES = {
    "register": Capability(_register, sealed=True),
    "list": Capability(_list),
    "run": Capability(complete=signed_outside_commands, once=True),
}
