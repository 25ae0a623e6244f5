"""A compiled mod's declaration: the JSON lines of its `modhost` section, and its manifest."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from modhost_abi.events import matchers, patterns
from modhost_abi.limits import Limits
from modhost_abi.values import InvalidShape, checked
from modhost_abi.wire.scan import Declared, Scan, ScannedHook

ABI_VERSION = 1


class Unfit(Exception):
    """The module cannot be a mod. Each argument is one reason."""


class _Version(msgspec.Struct):
    abi: int | None = None


class _Hook(msgspec.Struct, forbid_unknown_fields=True):
    """The fields of `HookSpec` that the ABI has."""

    pattern: str
    matcher: dict[str, Any] | None = None
    generator: bool = False
    catches: bool = False


class Declaration(_Version, forbid_unknown_fields=True, rename="camel"):
    kind: Literal["guard", "observer"] | None = None
    hooks: list[_Hook] = []
    calls: list[str] = []
    env_reads: list[str] = []
    env_writes: list[str] = []
    state_reads: list[tuple[str, str]] = []
    state_writes: list[tuple[str, str]] = []
    commands: list[str] = []
    tools: list[str] = []
    next_to: list[Literal["user", "append", "builtin", "core"]] = []
    reads_trace: bool | None = None

    def scan(self, file: str, manifest: Declared) -> Scan:
        hooks = [
            ScannedHook(hook.pattern, file, 0, hook.matcher, hook.catches) for hook in self.hooks
        ]
        return Scan(
            hooks=hooks or [ScannedHook(event, file) for event in manifest.events or ()],
            calls=sorted(set(self.calls)),
            env_reads=sorted(set(self.env_reads)),
            env_writes=sorted(set(self.env_writes)),
            state_reads=sorted(set(self.state_reads)),
            state_writes=sorted(set(self.state_writes)),
            commands=sorted(set(self.commands)),
            tools=sorted(set(self.tools)),
            next_to=sorted(set(self.next_to)),
            reads_trace=bool(self.reads_trace),
            observer=self.kind == "observer",
        )


def read(section: bytes, manifest: Declared, limits: Limits) -> Declaration:
    if len(section) > limits.file_bytes:
        raise Unfit(
            f"its declaration is {len(section):,} bytes; Limits.file_bytes is {limits.file_bytes:,}"
        )
    lines = [line for line in section.split(b"\n") if line.strip()]
    # The version comes first, since another version may have fields that this one does not know.
    versions = {_decode(line, _Version).abi for line in lines} - {None}
    if not versions and manifest.events is None:
        raise Unfit(
            f'it has no "modhost" custom section with {{"abi": {ABI_VERSION}}}; build it with an '
            'SDK and do not strip it, or give its manifest "modhost": {"events": [...]}'
        )
    if others := versions - {ABI_VERSION}:
        raise Unfit(f"it is built for ABI {others.pop()}, and this host speaks ABI {ABI_VERSION}")
    whole = Declaration()
    for line in lines:
        _merge(whole, _decode(line, Declaration))
    _add_manifest(whole, manifest)
    if len(whole.hooks) > limits.hooks:
        raise Unfit(f"it declares {len(whole.hooks):,} hooks; Limits.hooks is {limits.hooks:,}")
    if faults := list(_faults(whole, limits)):
        raise Unfit(*faults)
    return whole


def _decode(line: bytes, shape: type[_Version]) -> Any:
    try:
        return msgspec.json.decode(line, type=shape)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        text = line[:80].decode(errors="replace")
        raise Unfit(f"its declaration {text!r} is wrong: {str(error)!r:.200}") from None


def _merge(whole: Declaration, part: Declaration) -> None:
    for field, name in zip(part.__struct_fields__, part.__struct_encode_fields__, strict=True):
        old, new = getattr(whole, field), getattr(part, field)
        if isinstance(old, list):
            old.extend(new)
        elif old is None:
            setattr(whole, field, new)
        elif new not in (None, old):
            raise Unfit(f'it declares "{name}" as both {old!r} and {new!r}')


def _add_manifest(whole: Declaration, manifest: Declared) -> None:
    for hook in whole.hooks if manifest.events is not None else ():
        if hook.pattern not in (manifest.events or ()):
            raise Unfit(f'it hooks {hook.pattern!r:.80}; add that to "events" in its manifest')
    for field, names in msgspec.structs.asdict(manifest).items():
        if isinstance(names, tuple) and field != "events":
            getattr(whole, field).extend(names)
    whole.reads_trace = whole.reads_trace or manifest.reads_trace


def _faults(declaration: Declaration, limits: Limits) -> Iterator[str]:
    for hook in declaration.hooks:
        name = f"the hook on {hook.pattern!r:.80}"
        if not patterns.well_formed(hook.pattern):
            yield f'{name} needs an event name or a glob, such as "tool.call" or "tool.*"'
        if hook.matcher is not None and (fault := _matcher_fault(hook.matcher, limits)):
            yield f"{name}: {fault}"
        if hook.catches and declaration.kind == "observer":
            yield f'{name} has a catch handler, which an observer cannot; declare "kind": "guard"'
    for call in declaration.calls:
        if not patterns.well_formed(call) or patterns.is_glob(call):
            yield f'the call {call!r:.80} must be a noun and a method, such as "store.get"'


def _matcher_fault(matcher: dict[str, Any], limits: Limits) -> str | None:
    if fault := matchers.fault(matcher):
        return fault
    if _has_regex(matcher):
        return 'a compiled mod cannot match with "$regex"; test the field inside the hook'
    try:
        checked(matcher, limits.message_bytes)
    except InvalidShape as invalid:
        return f"in its matcher, {invalid}"
    return None


def _has_regex(node: object) -> bool:
    if isinstance(node, dict):
        return "$regex" in node or any(map(_has_regex, node.values()))
    return isinstance(node, list) and any(map(_has_regex, node))
