"""Stands in, inside a worker, for a guest that says random but well-formed things."""

import itertools
import json
import random

from modhost_abi.wire.kinds import AHEAD, LOAD, RESOLVE, SCAN, START
from modhost_worker.python.runtime import _PythonSandbox

VALUES = [{"result": 1}, {"deny": "no"}, {"answer": "x"}, {"kind": "text", "index": 0, "text": ""}]
ODD_VALUES = [{}, [], None, 1.5, {"tool": "Other"}]
CALLS = {"clock.sleep": [1], "store.get": ["k"], "session.id": [], "no.such": 0}


def install():
    real_begin, seeds = _PythonSandbox.begin, itertools.count()

    def begin(self, step):
        if step[0] in (SCAN, LOAD, AHEAD):
            return real_begin(self, step)
        if not hasattr(self, "babbler"):
            self.babbler = Babbler(next(seeds))
        return self.babbler.reply(step[0], step[1])

    _PythonSandbox.begin = begin
    _PythonSandbox.restore = lambda self, *_: vars(self).pop("babbler", None)


class Babbler:
    def __init__(self, seed):
        self.dice = random.Random(seed)
        self.runs = []
        self.ids = 0

    def reply(self, kind, run):
        if kind == START:
            self.runs.append(run)
        if kind in (START, RESOLVE) and self.dice.random() < 0.4:  # What stays on the fast path.
            self.ids += 1
            waits = [["next", run, self.ids]] * 2 + [["call", run, self.ids, "store.get", ["k"]]]
            endings = [["tail", run], ["tail", run, {"tool": "Bash", "n": 1}]]
            light = waits + endings + [["relay", run]] * 5 * (kind == RESOLVE)
            return json.dumps([self.dice.choice(light)]).encode()
        count = self.dice.choice([1, 1, 1, 2, 3]) if self.ids < 200 else 0
        return json.dumps([self.message(run) for _ in range(count)]).encode()

    def message(self, run):
        dice = self.dice
        if dice.random() < 0.15:
            run = dice.choice([run, *self.runs])
        old_id = max(1, self.ids - dice.randrange(8))
        self.ids = id = self.ids + 1
        value, name = dice.choice(VALUES * 3 + ODD_VALUES), dice.choice([*CALLS])
        return dice.choice(
            [
                ["return", run, value],
                ["tail", run],
                ["relay", run],
                ["miss", run],
                ["throw", run, "Error", "text", "", old_id],
                *[["next", run, id]] * 6,
                ["next", run, id, dice.choice([None, "core", "odd"]), value],
                ["call", run, dice.choice([0, id, id]), name, CALLS[name]],
                ["timer", run, dice.choice([id, old_id]), dice.choice([0, 1, -1, 1e300])],
                *[["yield", run, VALUES[-1]], ["pull", old_id]] * 2,
                ["close", old_id],
            ]
        )
