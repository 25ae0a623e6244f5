"""Run untrusted plugins as middleware, each in its own WASM sandbox."""

from importlib import import_module
from typing import TYPE_CHECKING

from modhost._api.host import Host
from modhost._base.errors import (
    CallError,
    HookFailed,
    InvalidValue,
    LimitExceeded,
    LoadError,
    ModhostError,
    StartError,
)
from modhost._base.grants import Grants
from modhost._base.records import Caller, Notice, Question, Record, Restart, Trace
from modhost_abi.limits import Limits

# These stand on the supervisor, which a host imports while its first worker starts.
if TYPE_CHECKING:
    from modhost._api.inspection import Inspection
    from modhost._api.mod import Mod, StatusChange
    from modhost._api.session import Session
    from modhost._api.tenant import InstalledMod, Tenant
else:
    _MODULES = {
        "Inspection": "inspection",
        "Mod": "mod",
        "StatusChange": "mod",
        "Session": "session",
        "InstalledMod": "tenant",
        "Tenant": "tenant",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'modhost' has no attribute {name!r}")
        return getattr(import_module(f"modhost._api.{_MODULES[name]}"), name)

    def __dir__():
        return [*globals(), *_MODULES]


__all__ = [
    "CallError",
    "Caller",
    "Grants",
    "HookFailed",
    "Host",
    "Inspection",
    "InstalledMod",
    "InvalidValue",
    "LimitExceeded",
    "Limits",
    "LoadError",
    "Mod",
    "ModhostError",
    "Notice",
    "Question",
    "Record",
    "Restart",
    "Session",
    "StartError",
    "StatusChange",
    "Tenant",
    "Trace",
]
