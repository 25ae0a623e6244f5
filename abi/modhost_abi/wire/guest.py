"""What a guest and its host say to each other.

A guest is a message pump: it takes one message, runs until it has nothing left to do, and
returns a list of messages. It never blocks. All the rules of the chain stay outside it.

A *run* is one invocation of a hook, a handler, a function or the module's top level; the host
numbers runs from 1. An *id* names something that the guest waits for (a `next`, a `$` call, a
timer); the guest numbers those from 1, in one sequence.

To the guest goes `(kind, run, now_us, spent_us, *fields)`. `run` is the run that this step
serves, which may have settled already; `now_us` is the guest's monotonic clock; `spent_us` is
how much of its budget that run has used.

    START    hook, mode, context, e   `hook` indexes the guest's `hooks`; `mode` is in `kinds.py`
    RESOLVE  id, value, trace         an empty value is `undefined`; an empty trace is `[]`
    REJECT   id, error, trace         error is {name, message, code?}
    CHUNK    id, value                one chunk of a streaming `next` or `$` call
    PULL                              the last chunk that the run yielded was taken: go on
    ABORT    reason                   fire `next.signal`; the run's answer is no longer wanted
    WAKE     id                       a `timer` is due
    INVOKE   handle, arguments        call a function that the guest gave out; return {value}
    LOAD     program                  run the module and `register`; send `hooks`, then `return`
    SCAN     program                  return a `Scan`, running none of the mod (Python only)
    AHEAD    {program, imports, files}   do what LOAD does before the mod's own code runs, and
                                      return the `program` for the rest (not compiled mods).
                                      `files` is what an earlier LOAD returned, to be compiled

`context` is {event, origin, budgetMs, op?, stream?}; a handler's adds {error, called}.
`budgetMs` is 0 when unmetered. `program` is {name, root, entry, files: {path: text}, options,
calls}, where `calls` is the scanned list of `noun.method`. Python's adds `packed`, {path: zlib in
base64}, and `leftOut`, {path: why}; JavaScript's adds the `lines` and `maps` of `Prepared`.

On an op, `{value: undefined}` travels as {"value": null, "isAbsent": true}. On `engine.create`
the table travels as {noun: {method: true | handle}}: `true` for a method as `next` gave it, and
a handle for a function of this guest. In a drawing, an element's handlers travel as one
`press: {plugin, handle}`, and INVOKE's arguments are [name of the handler's prop, event].

A Python mod gets the step in `marshal`'s format, with each value as JSON or, if it is narrowed and
flat, as a dict. The JavaScript runtime lays the fields out in a way of its own. Both answer with a
JSON array of the messages below. Compiled mods use msgpack both ways. An object from a guest may
repeat a key, which keeps its first place and takes its last value.
Any guest may answer with just `PASSED`, short for `[["tail", run]]`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
import msgspec
from msgspec import Raw

from modhost_abi.values import Value, checked_json, checked_msgpack
from modhost_abi.wire.parts import Parts, json_parts, msgpack_parts

Step = tuple[Any, ...]  # Integers and `Value`s, as laid out above.
PASSED = b"p"
ABSENT = Raw()
REGISTERING_CALLS = "command.register", "tool.register"  # All that a kept start may make.
# msgpack can hold keys that cannot be hashed, and dates that are out of range.
UNREADABLE = (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError)


def _tag(name: str) -> str:
    return name.removesuffix("Message").lower()


class _Message(msgspec.Struct, array_like=True, tag=_tag, gc=False):
    """An array whose first item is the first word of the class name, in lower case."""


class NextMessage(_Message):
    """Call the lower links. Without `e` the event is unchanged; `tier` is for `next.to`.
    A stream's first chunk comes unasked, and each later one after a `pull`."""

    run: int
    id: int
    tier: str | None = None
    e: Raw = ABSENT


class TailMessage(_Message):
    """Call the lower links and answer with whatever they give. The run is over for the guest."""

    run: int
    e: Raw = ABSENT


class ReturnMessage(_Message):
    run: int
    result: Raw = ABSENT


class RelayMessage(_Message):
    """Answer with the result of the run's latest `next`, exactly as it came."""

    run: int


class ThrowMessage(_Message):
    """`id` names the `next` whose rejection this is, if the hook only let it through."""

    run: int
    name: str
    message: str
    where: str = ""  # The mod's own "file:line", if known.
    id: int = 0
    traceback: str = ""


class MissMessage(_Message):
    """The matcher that RUN_IF_MATCHED asked about does not hold."""

    run: int


class YieldMessage(_Message):
    """One chunk from a generator hook, which then waits for PULL. With `pulls`, all that it would
    do at PULL is to pull that id. The host may do so itself, and the CHUNK then stands for both."""

    run: int
    chunk: Raw
    pulls: int = 0


class CallMessage(_Message):
    """`$.noun.method(...arguments)`, as written. With id 0 no answer is sent."""

    run: int
    id: int
    name: str
    arguments: Raw


class TimerMessage(_Message):
    """The guest's own timer (`setTimeout`, `asyncio.sleep`), which no hook hears."""

    run: int
    id: int
    ms: float


class PullMessage(_Message):
    id: int


class CloseMessage(_Message):
    """Give up on a `next`, a `call` or a `timer`. Nothing more is sent for it."""

    id: int


class LogMessage(_Message):
    """Level is debug, info, warning or error, or `unhandled` for an error that nothing caught."""

    level: str
    text: str


class HookSpec(msgspec.Struct):
    """One call of `on`. In `matcher` a regular expression is {"$regex": source}."""

    pattern: str
    matcher: dict[str, Any] | None = None
    generator: bool = False
    catches: bool = False
    detour: str = ""  # Python: why it needs a task.
    # The only fields that its source reads of the event, and of the result of `next`. The host
    # may then leave out the others. If it `patches` the event, it gets the whole text besides.
    fields: tuple[str, ...] | None = None
    result_fields: tuple[str, ...] | None = None
    patches: bool = False
    decoded: bool = False  # Python: flat fields may come as a dict.
    # Python: it waits for `next` only to hear of a rejection. Outside `kinds.SETUP_EVENTS` the
    # host may relay a result for it, and then lists the ids of such calls in a further field of a
    # hook's next START.
    only_returns: bool = False


class HooksMessage(_Message):
    """The whole table, in the order of the `on` calls. Sent again when a hook is added."""

    hooks: Raw  # A list of `HookSpec`.


GuestMessage = (
    NextMessage
    | TailMessage
    | ReturnMessage
    | RelayMessage
    | ThrowMessage
    | MissMessage
    | YieldMessage
    | CallMessage
    | TimerMessage
    | PullMessage
    | CloseMessage
    | LogMessage
    | HooksMessage
)


class Dialect(NamedTuple):
    """How to read a guest's reply, and the values inside it."""

    messages: Callable[[bytes], list[GuestMessage]]
    fields: Callable[[bytes], list[Raw]]
    value: Callable[[Raw], Any]
    checked: Callable[[Any, int, int], Value]
    encode: Callable[[Any], bytes]
    parts: Callable[[bytes], Parts]


def _json_reader(kind: Any) -> Callable[[Any], Any]:
    return msgspec.json.Decoder(kind).decode


def _msgpack_reader(kind: Any) -> Callable[[Any], Any]:
    """C and Go cut strings by bytes, so a character that was cut is mended, as U+FFFD."""
    decode = msgspec.msgpack.Decoder(kind).decode

    def read(data: Any) -> Any:
        try:
            return decode(data)
        except (UnicodeDecodeError, msgspec.DecodeError) as error:
            if "utf-8" not in str(error).lower():
                raise
            return decode(msgpack.packb(msgpack.unpackb(data, unicode_errors="replace")))

    return read


def _dialect(codec: Any, reader: Any, checked: Any, parts: Any) -> Dialect:
    readers = map(reader, (list[GuestMessage], list[Raw], Any))
    return Dialect._make((*readers, checked, codec.encode, parts))


JSON = _dialect(msgspec.json, _json_reader, checked_json, json_parts)
MSGPACK = _dialect(msgspec.msgpack, _msgpack_reader, checked_msgpack, msgpack_parts)
