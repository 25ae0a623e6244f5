"""`$.state` against a model in which each dispatch simply copies it."""

import random

import pytest

from modhost._base.shares import Allowance
from modhost._capabilities import state as module
from modhost_abi.values import encode


@pytest.mark.parametrize("seed", range(20))
def test_each_dispatch_sees_its_moment_and_its_own_writes(seed, monkeypatch):
    monkeypatch.setattr(module, "_FIRST_PRUNE_BYTES", 0)
    dice, held = random.Random(seed), Allowance("a limit", 1 << 30)
    state, latest, views = module.State(1 << 20, held), {}, {}
    addresses = [("mod", "key", n) for n in range(4)]
    for step in range(400):
        address, snapshot = dice.choice(addresses), dice.choice([None, *views])
        match dice.choice(["open", "close", "write", "write", "catch up"]):
            case "open":
                views[state.snapshot()] = dict(latest)
            case "close":
                views.pop(snapshot, None)
            case "write":
                state.write(address, encode(step), snapshot)
                latest[address] = views.get(snapshot, {})[address] = step
            case "catch up" if snapshot:
                state.catch_up(snapshot)
                views[snapshot] = dict(latest)
        for snapshot, view in [(None, latest), *views.items()]:
            cells = {address: state.read(address, snapshot) for address in addresses}
            assert {address: cell.value.data for address, cell in cells.items() if cell} == view
    state.forget("mod")
    assert held.used == 0
