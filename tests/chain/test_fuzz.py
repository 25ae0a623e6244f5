"""Guests that say anything at all, in a worker's dispatch, with no process and no sandbox.

Whatever they say, only `BrokenGuest` may come out, the supervisor must hear nothing out of turn,
and once every budget has run out the dispatch must have settled and left nothing behind.
"""

import random
from collections import deque
from contextlib import suppress

import msgspec
import pytest

from modhost_abi.chain.environment import BrokenGuest, Environment
from modhost_abi.chain.hook_table import HookTable
from modhost_abi.chain.meter import Bucket
from modhost_abi.chain.mod_link import ModStop
from modhost_abi.events.catalogue import EVENTS
from modhost_abi.events.index import Selection
from modhost_abi.events.shapes import check_result, check_rewrite
from modhost_abi.limits import Limits
from modhost_abi.values import Value, encode
from modhost_abi.wire import frames, guest, kinds, stream
from modhost_abi.wire.guest import HookSpec
from modhost_abi.wire.records import Ancestry, Failure, Permissions, Rejection
from modhost_worker.loop.dispatch import WorkerRoute, arrive

ROUNDS = 300
RARE_SEEDS = [6944, 7039, 9652, 9764]  # A later hook outlives the failure of its link.
LIMITS = Limits(calls_per_hook=12, timers=3, pending_calls=3)
# An event, and a result of its shape.
SAMPLES = {
    "tool.call": ({"tool": "Bash", "tool_use_id": "1"}, {"result": 1, "context": ["c"]}),
    "tool.check": ({"tool": "Bash", "input": {}}, {"decision": "ask"}),
    "prompt.submit": ({"text": "hi"}, {"text": "hi"}),
    "prompt.compose": ({}, {"sections": [{"id": "a", "text": "", "scope": "shared"}]}),
    "session.append": ({"message": {"content": [{"type": "x"}]}}, {"message": {}}),
    "plugin.register": ({"provides": {"modules": ["a"]}}, {"allow": True}),
    "command.run": ({"command": "a"}, {"text": "", "exitCode": 0}),
    "ui.render": ({"props": {}}, {"type": "Text", "props": {}, "children": ["x"]}),
    "turn.step": ({"model": "m"}, {"answer": ""}),
    "process.spawn": ({"argv": ["a"]}, {"value": 0}),
}
JUNK = [None, 0, -1, 2**63, 1.5, True, "", "x", [], [[]], [{}], {}, {"a": []}, {"deny": "no"}]
JUNK += [{"drop": "no"}, {"decision": "allow"}]


def mutated(rng, value):
    if rng.random() < 0.15:
        return rng.choice(JUNK)
    if isinstance(value, dict):
        return {key: mutated(rng, item) for key, item in value.items() if rng.random() < 0.95}
    return [mutated(rng, item) for item in value] if isinstance(value, list) else value


class Babbler(Environment):
    def __init__(self, number, world):
        self.codec = world.rng.choice([msgspec.json, msgspec.msgpack])
        dialect = guest.JSON if self.codec is msgspec.json else guest.MSGPACK
        super().__init__(number, f"m{number}", LIMITS, dialect, [0] * 3, world.send, Bucket(1e6))
        self.world, self.death, self.inbox, self.ids = world, None, deque(), 0

    @property
    def can_run(self):
        return self.death is None

    def start(self, run, mode, context):
        if self.death:
            run.lose(self.death)
        else:
            super().start(run, mode, context)

    def post(self, run, kind, *fields):
        if not self.death:
            self.inbox.append((run, kind))

    def set_timer(self, run, id, ms):
        self.post(run, kinds.WAKE, id)

    def clear_timer(self, id):
        pass

    def step(self, talking):
        run, _ = self.inbox.popleft()
        rng = self.world.rng
        messages = [self.message(rng, run) for _ in range(rng.randint(1, 3) * talking)]
        reply = self.codec.encode(mutated(rng, messages) if rng.random() < 0.01 else messages)
        try:
            for message in self.read(reply):
                self.handle(run, message)
        except BrokenGuest as error:
            self.death = Failure(self.name, "crash", str(error))
            self.inbox.clear()
            self.requests.clear()
            for run in reversed(list(self.runs.values())):
                if run.live:
                    run.lose(self.death)

    def message(self, rng, serving):
        run = serving.id if rng.random() < 0.8 else rng.randint(0, serving.id + 1)
        self.ids = new = self.ids + 1
        old = rng.choice([*self.nexts, *self.requests, rng.randint(0, new)])
        e, result = (
            mutated(rng, sample) if rng.random() < 0.4 else sample for sample in self.world.sample
        )
        name = rng.choice(["store.get", "clock.sleep", "process.spawn"])
        dice = self.world.pulls_dice
        pulls = [dice.choice([*self.nexts, *self.nexts, old, 0, -1, 2**62])] if dice else []
        return rng.choice(
            [
                *[["next", run, new], ["pull", old], ["yield", run, {"text": "x"}, *pulls]] * 2,
                ["next", run, new, rng.choice([None, None, "core", "user", "?"]), e],
                rng.choice([["tail", run], ["tail", run, e], ["miss", run]]),
                rng.choice([["return", run], ["return", run, result], ["relay", run]]),
                ["throw", run, "Error", "boom", "", old],
                rng.choice([["call", run, rng.choice([0, new]), name, [e]], ["close", old]]),
                rng.choice([["timer", run, new, 1], ["log", "x", "y"], ["close", old]]),
            ]
        )


def is_pull(frame):
    return isinstance(frame, frames.Pull) or getattr(frame, "is_pulled", False)


class World:
    """Plays the supervisor, and makes the moves that are open in a random order."""

    def __init__(self, rng, name, pulls_dice=None):
        self.pulls_dice = pulls_dice  # Apart from `rng`, whose rare seeds must keep their games.
        self.rng, self.event, self.sample = rng, EVENTS[name], SAMPLES[name]
        self.open, self.owed, self.ended, self.wants_chunk = {}, [], False, True
        self.guests = [Babbler(number, self) for number in range(rng.randint(1, 3))]
        stops = [self.stop(each) for each in self.guests]
        enter = frames.Enter(1, 0, b"", encode(self.sample[0]), Ancestry(), rng.randrange(3), None)
        arrive(enter, WorkerRoute(self.event, stops, self.send), self.open)

    def stop(self, environment):
        rng = self.rng
        flags = [rng.random() < odds for odds in (0.3, 0.5, 0.9, 0.5, 0.3)]
        permissions = Permissions(environment.number, environment.name, rng.randrange(3), *flags)
        table = HookTable(
            HookSpec(
                "*", rng.choice([None] * 4 + [{"x": 1}]), rng.random() < 0.6, rng.random() < 0.6
            )
            for _ in range(rng.randint(1, 3))
        )
        selection = Selection(table.matchers, table.on(self.event.name))
        return ModStop(
            environment.number, permissions, table, selection, True, environment, self.event, {}
        )

    def send(self, frame):
        if isinstance(frame, frames.Request) and frame.id:
            self.owed.append(frames.Answer(frame.environment, frame.id, b"1"))
        elif not isinstance(frame, frames.Addressed):
            assert not self.ended, frame
            self.hear(frame)

    def hear(self, frame):
        rng, result = self.rng, encode(self.sample[1])
        if isinstance(frame, frames.Descend | frames.Leave) and frame.e is not None:
            check_rewrite(self.event, self.sample[0], Value(frame.e).data)
        if frame == frames.Pull(1, 0):
            self.pay_pull()
        elif isinstance(frame, frames.Descend | frames.Pull):
            answers = [frames.Settle(1, frame.call, o) for o in (result, Rejection("E", "", "", 1))]
            answers += [frames.Chunk(1, frame.call, b"{}")] * 4 * self.event.stream
            self.owed.append(rng.choice(answers))
        elif isinstance(frame, frames.Chunk):
            assert self.wants_chunk
            self.wants_chunk = False
            if frame.pulls and self.pulls_dice and self.pulls_dice.random() < 0.8:
                self.owed.append(frames.Chunk(1, frame.pulls, b"{}", 0, True))
            else:
                self.owed.append(frames.Pull(1, 0))
        elif isinstance(frame, frames.Settle | frames.Leave):
            self.ended = True
            assert self.wants_chunk or isinstance(frame, frames.Settle)
            if isinstance(getattr(frame, "outcome", None), bytes):
                check_result(self.event, Value(frame.outcome).data, None)
            stream.encode(frame)

    def pay_pull(self):
        """The chunk that was to stand for the pull never comes."""
        self.owed = [frames.Pull(1, 0) if is_pull(each) else each for each in self.owed]

    def deliver(self, frame):
        if isinstance(frame, frames.Answer):
            self.guests[frame.environment].accept(frame)
        elif dispatch := self.open.get(1):
            self.wants_chunk = self.wants_chunk or is_pull(frame)
            self.ended = isinstance(frame, frames.Abort)
            dispatch.accept(frame)

    def play(self):
        rng = self.rng
        if rng.random() < 0.05:
            self.owed.append(frames.Abort(1, 0))
        for move in range(10_000):
            busy = [each for each in self.guests if each.inbox]
            runs = [(each, run) for each in self.guests for run in each.runs.values()]
            overdue = [(each, run) for each, run in runs if not run.free_waits]
            if overdue and (not (busy or self.owed) or rng.random() < 0.02):
                environment, run = rng.choice(overdue)
                environment.expire(run, "timeout", "ran past its budget")
            elif busy and (not self.owed or rng.random() < 0.7):
                rng.choice(busy).step(talking=move < 100)
            elif self.owed:
                self.deliver(self.owed.pop(rng.randrange(len(self.owed))))
            else:
                return


@pytest.mark.parametrize("name", SAMPLES)
def test_whatever_guests_say_the_dispatch_settles(name):
    for seed in [*range(ROUNDS * (5 if EVENTS[name].stream else 1)), *RARE_SEEDS]:
        world = World(
            random.Random(seed), name, None if seed in RARE_SEEDS else random.Random(~seed)
        )
        world.play()
        assert world.ended, seed
        assert not world.open
        assert not any(each.runs or each.nexts or each.requests for each in world.guests), seed


@pytest.mark.parametrize("seed", range(4))
def test_damaged_replies_raise_only_broken_guest(seed):
    rng, read = random.Random(seed), 0
    for _ in range(500):
        babbler = World(rng, "tool.call").guests[0]
        if not babbler.inbox:
            continue
        run = babbler.inbox[0][0]
        table = ["hooks", [{"pattern": "*", "matcher": {"a": {"b": [1, "2"]}}}]]
        reply = bytearray(babbler.codec.encode([table, babbler.message(rng, run)]))
        reply[rng.randrange(len(reply))] = rng.randrange(256)
        with suppress(BrokenGuest):
            for message in babbler.read(bytes(reply)):
                babbler.handle(run, message)
            read += 1
    assert 0 < read < 400
