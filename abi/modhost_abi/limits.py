"""Every limit, in one frozen value."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from modhost_abi.values import MAX_DEPTH

_MIB = 1 << 20
_DEEPEST = 200  # The interpreters decode JSON recursively.


@dataclass(frozen=True, kw_only=True, slots=True)
class Limits:
    """What a mod, a tenant and a worker may use. Each is finite; the unit is in the name."""

    # Time
    hook_ms: float = 10_000  # CPU plus idle time of one hook run, timer callback or load.
    handler_ms: float = 1_000  # The same for a `.catch` handler.
    hang_ms: float = 5_000  # A worker silent for this long is killed.
    compile_ms: float = 60_000  # Parsing or compiling one mod in the helper process.
    idle_ms: float = 30_000  # An environment that has run nothing for this long has been parked.

    # Memory and environments
    memory_bytes: int = 64 * _MIB  # Memory of one environment, beyond its interpreter's image.
    tenant_memory_bytes: int = 4096 * _MIB  # One tenant's environments and templates.
    worker_memory_bytes: int = 16384 * _MIB  # Those of all tenants in one worker.
    tenant_environments: int = 128_000  # Copies of mods, over all of one tenant's sessions.
    worker_environments: int = 512_000  # Copies of mods in one worker.

    # Traffic
    core_runs: int = 8  # Runs of core in one dispatch.
    calls_per_hook: int = 10_000  # `$` and `next` calls in one hook run, refused ones too.
    calls_per_second: int = 50_000  # `$` calls of one tenant.
    pending_calls: int = 10_000  # Unanswered `$` calls of one mod.
    running_calls: int = 256  # Of those, one dispatch's that run at once, timers aside.
    tenant_pending_bytes: int = 64 * _MIB  # A tenant's open calls, half per mod; also its rewrites.
    queued_dispatches: int = 10_000  # Dispatches in flight for one tenant.
    dispatch_depth: int = 8  # Dispatches raised from inside dispatches.
    timers: int = 10_000  # Pending timers of one mod.
    hooks: int = 1_000  # Hooks of one mod.
    registrations: int = 256  # Commands and tools of one mod.
    log_bytes_per_second: int = 64 << 10  # Output of one mod; the rest is dropped and counted.
    redraws_per_second: int = 10  # Invalidations that one session passes on.

    # Sizes
    message_bytes: int = 8 * _MIB  # One event, result or call, as JSON.
    message_values: int = 500_000  # Strings, numbers and so on in one value from a mod.
    added_values: int = 10_000  # Values that mods add to what a framework has to walk.
    message_depth: int = MAX_DEPTH  # Nesting of one value.
    file_bytes: int = _MIB  # One source or data file.
    source_bytes: int = 8 * _MIB  # All source files of one mod. Its data has half that, apart.
    wasm_bytes: int = 64 * _MIB  # One compiled mod.
    zip_bytes: int = 80 * _MIB  # One zip, packed and unpacked.
    package_files: int = 4_096  # Files in one mod's folder or zip.
    store_bytes: int = 4 * _MIB  # One mod's `$.store`.
    store_queue_bytes: int = 32 * _MIB  # One tenant's `$.store` calls that wait for the database.
    state_bytes: int = 4 * _MIB  # One mod's `$.state`.
    tenant_state_bytes: int = 256 * _MIB  # A tenant's `$.state` and the like; also its matchers.

    # Installed mods
    installed_mods: int = 32  # Ids of one tenant.
    kept_versions: int = 10  # Of one id, though never fewer than its active one and its shadow.
    installed_bytes: int = 256 * _MIB  # The uploads of all of one tenant's kept versions.
    kept_records: int = 500  # The latest records of one tenant.
    shadow_events_per_second: int = 100  # Heard by one tenant's shadows, on one host.
    cpu_quota_ms: float = 3_600_000_000  # CPU of one tenant in one period, over all hosts.
    cpu_quota_period_ms: float = 3_600_000  # The length of that period.

    # Capabilities
    fs_bytes: int = 4 * _MIB  # One read, write or listing.
    http_ms: float = 30_000  # One fetch, with its redirects.
    http_bytes: int = 4 * _MIB  # The body of a request, and of an answer.
    http_redirects: int = 5  # Followed by one fetch.
    tenant_fetches: int = 32  # Under way for one tenant; more wait their turn.
    process_ms: float = 600_000  # The longest timeout that a mod may ask for.
    process_output_bytes: int = 4 * _MIB  # Kept of each of a child's streams.
    processes: int = 16  # Running children of one mod.
    tenant_processes: int = 32  # Running children of one tenant; more wait their turn.
    env_bytes: int = _MIB  # The variables of one session.
    model_tokens: int = 64_000  # The greatest `maxTokens`.
    session_messages: int = 4_096  # Entries that `$.session.messages` gives.

    def __post_init__(self) -> None:
        for field in fields(self):
            amount = getattr(self, field.name)
            whole = field.type is int
            if type(amount) not in (int, field.type) or not 0 < amount < math.inf:
                kind = "whole number" if whole else "finite number"
                raise ValueError(f"Limits.{field.name} must be a positive {kind}, not {amount!r}")
            if type(amount) is int and amount > sys.maxsize:  # No worker could be sent it.
                raise ValueError(f"Limits.{field.name} can be at most {sys.maxsize:,}")
        if self.message_depth > _DEEPEST:
            raise ValueError(f"Limits.message_depth can be at most {_DEEPEST}")

    def changed(self, changes: Mapping[str, Any]) -> "Limits":
        return replace(self, **changes) if changes else self

    def changes_from(self, other: "Limits") -> dict[str, Any]:
        names = () if other is self else (field.name for field in fields(self))
        return {
            name: mine for name in names if (mine := getattr(self, name)) != getattr(other, name)
        }
