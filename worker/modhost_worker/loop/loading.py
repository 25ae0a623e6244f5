"""Finds out how much of a mod's LOAD, and of its `session.start`, has to be run only once."""

from collections.abc import Callable

from modhost_abi.values import NOTHING, Value
from modhost_abi.wire import guest
from modhost_abi.wire.guest import GuestMessage, HooksMessage, ReturnMessage, Step
from modhost_abi.wire.kinds import AHEAD, LOAD, RESOLVE, START
from modhost_abi.wire.large import Sliced
from modhost_worker.loop.templates import Template
from modhost_worker.wasm.sandbox import Sandbox, Trapped

FIRST_RUN = 1  # The number of the LOAD that a clone has, as it seems, been through.
_LONGEST_REPLY_BYTES = 2 << 20
_LONGEST_START_BYTES = 128 << 10
_ONLY_REGISTERS = [HooksMessage, ReturnMessage]
_ENDINGS = ReturnMessage, guest.TailMessage, guest.RelayMessage, guest.MissMessage


class LoadWatcher:
    """Stands in for a sandbox until the first step of LOAD is over, and gives it the program.

    It then calls `done` with the reply, or with none if the mod drew time or randomness, logged,
    failed, or left anything pending.
    """

    def __init__(
        self, sandbox: Sandbox, template: Template, is_ahead: bool, done: Callable[[bytes], None]
    ) -> None:
        self._sandbox = sandbox
        self._template = template
        self._is_ahead = is_ahead
        self._done = done
        self._draws: int | None = None  # Known once LOAD has begun.

    def begin(self, step: Step) -> bytes | None:
        if step[0] == LOAD:
            template, self._draws = self._template, self._sandbox.draws
            program = template.rest_of_program if self._is_ahead else Value(template.program)
            step = (*step[:4], program)
        return self._watch(self._sandbox.begin(step))

    def resume(self) -> bytes | None:
        return self._watch(self._sandbox.resume())

    def _watch(self, reply: bytes | None) -> bytes | None:
        if self._draws is None or reply is None:
            return reply
        sandbox, template = self._sandbox, self._template
        messages = _read(sandbox, reply)
        if sandbox.draws == self._draws and list(map(type, messages)) == _ONLY_REGISTERS:
            self._done(reply)
            return reply
        if template.plans is None and template.blank and template.blank.code.state_is_memory:
            said = (bytes(each.result) for each in messages if isinstance(each, ReturnMessage))
            template.plans = _plans(next(said, b""))
        self._done(b"")
        return reply


class StartWatcher:
    """Stands in for a clone's sandbox during its `session.start`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._draws = sandbox.draws
        self._unanswered = 0
        self._only_registers = True

    @property
    def is_repeatable(self) -> bool:
        """Whether the guest has done nothing but register, with success, and waits for nothing."""
        return self._only_registers and not self._unanswered and self._sandbox.draws == self._draws

    def begin(self, step: Step) -> bytes | None:
        self._unanswered -= step[0] == RESOLVE
        self._only_registers &= step[0] in (START, RESOLVE)
        return self._watch(self._sandbox.begin(step))

    def resume(self) -> bytes | None:
        return self._watch(self._sandbox.resume())

    def _watch(self, reply: bytes | None) -> bytes | None:
        if self._only_registers and reply not in (None, guest.PASSED, b"[]"):
            assert reply is not None
            messages = _read(self._sandbox, reply) if len(reply) <= _LONGEST_START_BYTES else []
            asking = [each for each in messages if not isinstance(each, _ENDINGS)]
            self._unanswered += len(asking)
            self._only_registers = bool(messages) and all(map(_has_fixed_answer, asking))
        return reply


def _has_fixed_answer(message: GuestMessage) -> bool:
    if isinstance(message, guest.CallMessage):
        return bool(message.id) and message.name in guest.REGISTERING_CALLS
    return isinstance(message, guest.NextMessage)


def _plans(files: bytes) -> list[bytes]:
    """The other fields of AHEAD, the best last. Only the guest understands `files`."""
    best = b'"imports":true,"files":%b' % (files or b"[]")
    return [b'"imports":false,"files":%b' % files, best] if files else [best]


def _read(sandbox: Sandbox, reply: bytes) -> list[GuestMessage]:
    """No messages where they cannot be read. Whoever reads them next says what is wrong."""
    try:
        return sandbox.dialect.messages(reply) if len(reply) <= _LONGEST_REPLY_BYTES else []
    except guest.UNREADABLE:
        return []


def run_ahead(sandbox: Sandbox, template: Template, plan: bytes) -> Sliced[Value]:
    """The program for the rest of LOAD, or nothing if the sandbox is now unfit to be cloned."""
    draws, order = sandbox.draws, Value(b'{"program":%b,%b}' % (bytes(template.program), plan))
    try:
        reply = yield from _run(sandbox, template, (AHEAD, FIRST_RUN, 0, 0, order))
    except Trapped:
        return NOTHING
    match _read(sandbox, reply):
        case [ReturnMessage(result=rest)] if sandbox.draws == draws:
            return Value(rest)
    return NOTHING


def load_again(sandbox: Sandbox, template: Template, opened_ns: int) -> Sliced[None]:
    """Run the LOAD that the supervisor took for granted, for a guest that cannot be copied."""
    step = LOAD, FIRST_RUN, opened_ns // 1000, 0, Value(template.program)
    if (yield from _run(sandbox, template, step)) != template.load_reply:
        raise Trapped("its LOAD did not answer as it did in an earlier session")


def _run(sandbox: Sandbox, template: Template, step: Step) -> Sliced[bytes]:
    slices_left = budget_ms = template.context.limits.hook_ms  # Each is a millisecond at most.
    reply = sandbox.begin(step)
    while reply is None:
        if (slices_left := slices_left - 1) < 0:
            raise Trapped(f"its LOAD ran past its {budget_ms / 1000:g}s budget")
        yield
        reply = sandbox.resume()
    return reply
