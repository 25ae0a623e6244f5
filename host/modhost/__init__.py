"""Run untrusted plugins as middleware, each in its own WASM sandbox."""

from modhost._errors import (
    CallError,
    HookFailed,
    InvalidValue,
    LimitExceeded,
    LoadError,
    ModhostError,
    StartError,
)
from modhost._grants import Grants
from modhost._host import Host
from modhost._inspection import Inspection
from modhost._mod import Mod
from modhost._records import Caller, Notice, Question, Restart, StatusChange, Trace
from modhost._session import Session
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
