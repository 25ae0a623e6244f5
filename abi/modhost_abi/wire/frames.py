"""What the supervisor and a worker say to each other: msgpack arrays, sent by `stream.py`.

Values travel inside frames as the JSON bytes that the interpreters read, so that neither process
decodes what it only passes along.
"""

import msgspec

from modhost_abi.events.event import Event
from modhost_abi.values import Value
from modhost_abi.wire.ledger import GAUGE_WORDS, SLOT_WORDS
from modhost_abi.wire.records import (
    Ancestry,
    Bypass,
    Entry,
    Failure,
    Permissions,
    Rejection,
)

# The ledger is a table of 64-bit words in memory that both processes map, so that it costs no
# frames and outlives the worker. Slot 0 is the worker's own, and slot `n`, from 1, is the account
# of one environment.
RUNNING = 0  # The word for the environment whose guest is running, or 0.
RECEIVED = 1  # The word for how many bytes of frames the worker has read.
HELD_TIME = 2  # The word by which a test holds the time of day in guests: 0, or 1 + microseconds.
# Its last words describe the worker: environments that have a sandbox, how often a parked one was
# woken, the bytes of templates that sandboxes share, and those of all tenants' accounts.
AWAKE, WAKINGS, TEMPLATE_BYTES, ACCOUNTED_BYTES = range(-GAUGE_WORDS, 0)


def account(ledger: memoryview, slot: int) -> memoryview:
    return ledger[slot * SLOT_WORDS : (slot + 1) * SLOT_WORDS]


class Frame(msgspec.Struct, array_like=True, tag=True, gc=False):
    pass


# The worker as a whole


class Ready(Frame):
    lockdown: dict[str, str]


class CannotStart(Frame):
    """The worker cannot start, and says why."""

    reason: str


class Ping(Frame):
    """Echoed by the worker. With a tenant, only once that tenant has no step left to run."""

    id: int
    tenant: str | None = None


class Credit(Frame):
    """Echoed by the supervisor. A tenant with too many unechoed waits, so that its flood queues
    in its own line and not in the socket that everyone shares."""

    tenant: str


# One template: a program of one tenant, from which its environments start


class Define(Frame):
    template: int
    tenant: str
    language: str
    limits: dict[str, int | float] = {}  # Those of the tenant that differ from the worker's.


class Part(Frame):
    """A piece of its binary, or of the `program` of LOAD. Both are whole before any LOAD."""

    template: int
    of_binary: bool
    offset: int
    data: bytes


class Drop(Frame):
    """Sent once all of its environments have been shut."""

    template: int


# One environment


class Addressed(Frame):
    environment: int


class Open(Addressed):
    """It gets a sandbox at its first step. If that is not SCAN or LOAD, it is a clone."""

    slot: int
    name: str
    template: int
    opened_ns: int = 0  # On the monotonic clock, since this frame may be sent late.


class WatchStart(Addressed):
    """A clone's first run is about to be its `session.start`, which its template may keep."""


class KeepStart(Addressed):
    """That run has ended. Echoed if the template has kept the state after it."""

    wanted: bool


class SkipStart(Addressed):
    """A clone that has not run yet is to begin in that state."""


class Succeed(Addressed):
    """After a CPU overrun: runs held for this environment go to `successor`, or fail if 0."""

    successor: int


class Shut(Addressed):
    """Echoed once the environment's slot in the ledger is free."""

    for_good: bool  # The mod is unloaded, so dispatches already on their way may pass it by.


class Died(Addressed):
    failure: Failure


class Send(Addressed):
    """Start a run outside any chain: SCAN, INVOKE, or LOAD, whose payload is its template's."""

    id: int
    kind: int
    handle: int
    payload: bytes
    ancestry: Ancestry


class Finished(Addressed):
    id: int
    outcome: bytes | Rejection


class Registered(Addressed):
    hooks: bytes  # The JSON of a list of `HookSpec`.


class Loaded(Addressed):
    """The first step of its LOAD is over."""

    cloneable: bool  # Other environments of its template need no LOAD.
    bytes: int  # Roughly what its template holds, apart from the program.


class Logged(Addressed):
    level: str
    text: str


class Failed(Addressed):
    dispatch: int
    event: str
    failure: Failure
    refused: bool


# One `$` call


class Request(Addressed):
    id: int  # 0 if no answer is wanted.
    hook: int
    ancestry: Ancestry
    name: str
    arguments: bytes


class Answer(Addressed):
    id: int
    outcome: bytes | Rejection


class Feed(Addressed):
    id: int
    chunk: bytes


class Want(Addressed):
    id: int


class Cancel(Addressed):
    id: int


# One pass through a segment, which is an unbroken stretch of sandboxed mods


class Hooks(Frame):
    """The JSON of a `HookTable`, for routes to refer to. Empty once no more of them will."""

    table: int
    text: bytes


class StopSpec(msgspec.Struct, array_like=True):
    """One mod in a route. Its sets of hooks are those of a `Selection`, in hexadecimal."""

    permissions: Permissions
    table: int
    hooks: str
    without_op: str
    own: str
    selective: bool


class RouteSpec(msgspec.Struct, array_like=True):
    event: Event
    origin: dict[str, str]
    first_index: int
    stops: list[StopSpec]


class Enter(Frame):
    """`spec` is an encoded `RouteSpec`, sent with the first use of a route. Route 0 is not kept."""

    link: int
    route: int
    spec: bytes
    e: bytes
    ancestry: Ancestry
    traced: int
    bypass: Bypass | None


class Forget(Frame):
    routes: list[int]


class Descend(Frame):
    """An event has come out at the bottom of the segment; None is the one that went in."""

    link: int
    call: int
    e: bytes | None
    bypass: Bypass | None


class Leave(Frame):
    """A `Descend` after which the segment has no more to say: every hook made a tail call."""

    link: int
    e: bytes | None
    bypass: Bypass | None
    tail_callers: list[int]  # The environments of those hooks.
    trace: list[Entry] = []


class Passed(Frame):
    """A `Leave` in short, where no mod did more than pass the event on as it was."""

    link: int
    cpu: list[int]  # Of each mod, in nanoseconds. 0 if none of its hooks wanted the event.


class Joint(Frame):
    """These go both ways: about call 0 as about the segment itself, or about a `Descend`."""

    link: int
    call: int


class Settle(Joint):
    outcome: bytes | Rejection | int  # A number stands for the result of that call.
    trace: list[Entry] = []
    log: list[Entry] = []
    core_ran: bool = False


class Chunk(Joint):
    """These fields save a round trip for each chunk. The worker `pulls` the call that a `Pull`
    would lead to at once. The supervisor then pulls that itself, and its next chunk `is_pulled`."""

    chunk: bytes
    pulls: int = 0
    is_pulled: bool = False


class Pull(Joint):
    """From the worker about call 0, it takes back `Chunk.pulls`."""

    # How many of the call's chunks the worker has had. If more were sent, it was pulled already.
    seen: int = 0


class Abort(Joint):
    pass


ToWorker = (
    Ping | Credit | Define | Part | Drop | Open | Succeed | Shut | Send | Answer | Feed
    | Hooks | Enter | Forget | Settle | Chunk | Pull | Abort
    | WatchStart | KeepStart | SkipStart
)  # fmt: skip


FromWorker = (
    Ready | CannotStart | Ping | Credit | Shut | Died | Finished | Registered | Logged | Failed
    | Loaded | Request | Want | Cancel | Descend | Leave | Passed | Settle | Chunk | Pull | Abort
    | KeepStart
)  # fmt: skip


class BrokenStream(Exception):
    """The peer sent something that is no frame, or that makes no sense."""


def outcome_of(wire: bytes | Rejection) -> Value | Rejection:
    return wire if isinstance(wire, Rejection | Value) else Value(wire)


def as_value(wire: bytes) -> Value:
    return wire if type(wire) is Value else Value(wire)


_VALUE_FIELDS: dict[type, str] = {
    Request: "arguments",
    Registered: "hooks",
    Finished: "outcome",
    Descend: "e",
    Leave: "e",
    Settle: "outcome",
    Chunk: "chunk",
}


def value_size(frame: Frame) -> int:
    """Of the value that a frame from a worker carries, if any."""
    value = getattr(frame, _VALUE_FIELDS.get(type(frame), ""), None)
    return len(value) if isinstance(value, bytes) else 0


def value_in(frame: Frame) -> Value:
    """That value. It stays in the frame, so that what is decoded of it is kept."""
    field = _VALUE_FIELDS[type(frame)]
    setattr(frame, field, value := as_value(getattr(frame, field)))
    return value
