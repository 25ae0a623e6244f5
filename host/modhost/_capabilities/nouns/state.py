"""`$.state`: values that last as long as the session."""

from modhost._base.errors import CallError
from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost._capabilities.state import Address
from modhost_abi.values import Value, encode
from modhost_abi.wire.large import LARGE_BYTES


def _get(context: Context, call: ApiCall, e: Fields) -> Value:
    state, address, dispatch = context.state, _address(e), call.dispatch
    if dispatch is not None and dispatch.snapshot is None:
        dispatch.snapshot = state.snapshot()
    if call.is_from_hook_on("ui.render"):
        state.note_drawn(address)
    cell = state.read(address, None if dispatch is None else dispatch.snapshot)
    return Value(b'{"value":%b,"version":%d}' % cell[:2] if cell else b'{"version":0}')


def _set(context: Context, call: ApiCall, e: Fields) -> Value:
    if call.is_from_hook_on("ui.render"):
        raise CallError("state cannot be written while drawing; do it in a handler")
    state, address = context.state, _address(e)
    snapshot = None if call.dispatch is None else call.dispatch.snapshot
    version = cell.version if (cell := state.read(address)) else 0
    if e.get("ifVersion") not in (None, version):
        if snapshot is not None:
            state.catch_up(snapshot)  # So that a retry reads what beat it.
        return encode({"isSet": False, "version": version})
    version = state.write(address, encode(e["value"]), snapshot)
    if state.is_drawn(address):
        context.redraws.invalidate(context.caller.mod, "ui.render")
    return encode({"isSet": True, "version": version})


def _scanned_read(context: Context, call: ApiCall, e: Fields) -> Fields:
    if e["plugin"] != context.caller.mod and context.scan is not None:
        if (e["plugin"], e["key"]) not in context.scan.state_reads:
            raise CallError("another mod's state is read by a literal plugin and key")
    return e


def _own_write(context: Context, call: ApiCall, e: Fields) -> Fields:
    # Its hooks get `previous`, so a write to another mod's cell would be a read of it.
    if e["plugin"] != context.caller.mod:
        raise CallError(f"only {e['plugin']:.64} may write its own state")
    cell = context.state.read(_address(e))
    if cell is None:
        return e
    # A large one is decoded, in slices and at its mod's cost, only if a hook hears the call.
    large = len(cell.value) > LARGE_BYTES
    return e | {"previous": cell.value if large else cell.value.copy()}


def _address(e: Fields) -> Address:
    return (e["plugin"], e["key"], e.get("id"))


CAPABILITIES = {
    "get": Capability(_get, sealed=True, complete=_scanned_read),
    "set": Capability(_set, sealed=True, complete=_own_write),
}
