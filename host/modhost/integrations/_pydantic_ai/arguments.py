"""A Pydantic AI call's arguments: validated before mods see them, and again after a rewrite."""

from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart
from pydantic_core import to_json

from modhost.integrations._pydantic_ai import json_fields
from modhost.integrations._shared import awaited

Arguments = dict[str, Any]
_MCP_METADATA = {"meta", "annotations"}  # An MCP toolset gives each of its tools these.
_COERCIONS = ("bool_type", "int_type", "float_type")
_UNSEEN = "as a mod rewrote it, a text would be read as JSON that guards have not seen"


class ValidatedCall:
    """`changed` says that another capability has changed the validated arguments."""

    def __init__(
        self, call: ToolCallPart, tool: ToolDefinition, validated: Arguments, changed: bool
    ) -> None:
        self._name = call.tool_name
        self._raw = raw = call.args_as_dict()
        self._validated = validated
        self._schema = tool.parameters_json_schema
        self.is_mcp = (tool.metadata or {}).keys() >= _MCP_METADATA
        values = self._by_name(validated)
        if changed:  # A rewrite must not bring back what the model sent.
            self._raw = values
        self._sent, self._values = raw, values
        self.arguments: Arguments = self._raw | values

    def _by_name(self, validated: Arguments) -> Arguments:
        values: Arguments = plain(validated)
        known = self._schema.get("properties", {}).keys() | self._raw.keys()
        if len(values) == 1 and not values.keys() & known:
            # A function whose one parameter is a model takes that model's fields as its arguments.
            [only] = values.values()
            return only if isinstance(only, dict) else values
        return values

    def _is_final(self, name: str) -> bool:
        """Whether validation has made another value of it than was sent."""
        sent, values = self._sent, self._values
        return name in values and (name not in sent or differ(values[name], sent[name]))

    def schema(self) -> dict[str, Any]:
        """The tools of an MCP server, or made from a schema, have had no validation. Where there
        was some, the value is final and need not fit the schema any more."""
        if self.is_mcp:
            return self._schema
        declared = self._schema.get("properties", {})
        final = {
            name: {"default": field.get("default")} if isinstance(field, dict) else True
            for name, field in ((name, declared.get(name)) for name in self._values)
            if self._is_final(name)
        }
        return self._schema | {"properties": declared | final}

    async def final(self, ctx: RunContext[Any], new: Arguments) -> Arguments:
        """What the tool gets. A rewrite passes the same checks as the model's arguments did."""
        old, raw = self.arguments, self._raw
        kept = {name for name in new if name in old and not differ(new[name], old[name])}
        if len(kept) == len(new) == len(old):
            return self._validated
        assert ctx.tool_manager is not None and ctx.tool_manager.tools is not None
        tool = ctx.tool_manager.tools[self._name]
        changed = {name: value for name, value in new.items() if name not in kept}
        # Where `call_tool` had the field's schema, it has made the texts already.
        values = {n: changed[n] for n in changed if self._is_final(n) and not self.is_mcp}
        texts = json_fields.with_texts(values, self._schema, self._schema.get("$defs", {}))
        sent = to_json({name: raw[name] for name in kept & raw.keys()} | changed | texts)
        try:
            tool.args_validator.validate_json(sent, strict=True, context=ctx.validation_context)
        except ValidationError as error:
            # The guards below the mod that rewrote have judged the value as it wrote it.
            for each in error.errors():
                if each["type"] in _COERCIONS and each["loc"] and each["loc"][0] in changed:
                    raise
        valid: Arguments = tool.args_validator.validate_json(sent, context=ctx.validation_context)
        if "contentSchema" in repr(self._schema):
            if json_fields.was_parsed(plain(values), self._by_name(valid)):
                raise ToolFailed(f"{self._name} was not called: {_UNSEEN}")
        valid |= {
            name: self._validated[name] for name in kept & raw.keys() & self._validated.keys()
        }
        if tool.args_validator_func is not None:
            await awaited(tool.args_validator_func(ctx, **valid))
        return valid


def differ(left: Any, right: Any) -> bool:
    """Unlike with `!=`, 1 is not True at any depth."""
    if type(left) is dict and type(right) is dict:
        return left.keys() != right.keys() or any(differ(left[key], right[key]) for key in left)
    if type(left) in (list, tuple) and type(right) is type(left):
        return len(left) != len(right) or any(map(differ, left, right))
    return left is not right and (type(left) is not type(right) or bool(left != right))


def plain(value: Any) -> Any:
    """The values that the tool will read, under the schema's names. A dump would hide some."""
    if isinstance(value, RootModel):
        return plain(value.root)
    if isinstance(value, BaseModel):
        known = type(value).model_fields
        aliases = {name: field.validation_alias for name, field in known.items()}
        return {
            alias if isinstance(alias := aliases.get(name), str) else name: plain(item)
            for name, item in value
        }
    if hasattr(value, "get_secret_value"):
        return plain(value.get_secret_value())
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value
