"""Run untrusted plugins as middleware, each in its own WASM sandbox."""

from modhost._api.host import Host
from modhost._api.inspection import Inspection
from modhost._api.mod import Mod, StatusChange
from modhost._api.session import Session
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
from modhost._base.records import Caller, Notice, Question, Restart, Trace
from modhost_abi.limits import Limits

__all__ = [
    "CallError",
    "Caller",
    "Grants",
    "HookFailed",
    "Host",
    "Inspection",
    "InvalidValue",
    "LimitExceeded",
    "Limits",
    "LoadError",
    "Mod",
    "ModhostError",
    "Notice",
    "Question",
    "Restart",
    "Session",
    "StartError",
    "StatusChange",
    "Trace",
]
