"""Causes each fault from a tenant of its own, and checks who gets the blame."""

import math
import random
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import count
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import anyio
import anyio.to_thread

from modhost._api.host import Host
from modhost._api.mod import Mod
from modhost._api.session import Session
from modhost._base.errors import LoadError
from modhost._base.records import Caller
from modhost.chaos._excesses import EXCESSES, TENANT, Glutton
from modhost.chaos._rogues import MISBEHAVIOURS
from modhost.chaos._signals import fault_worker_inside, kill_worker, stop_worker
from modhost.chaos._traffic import Referee

_FROM_OUTSIDE = {"SIGKILL": kill_worker, "SIGSTOP": stop_worker}
_SHOTS = 5  # On a busy machine a loop can use up its budget before the signal is aimed.
_LOCK_SECONDS = 0.25


def deal(dice: random.Random) -> Iterator[tuple[str, str]]:
    """Endless faults, as (target, what). None comes again before all the others have come."""
    deck = [(language, way) for language, ways in MISBEHAVIOURS.items() for way in ways]
    deck += [("worker", name) for name in ("SIGKILL", "SIGKILL", "SIGSTOP", "SIGSEGV", "SIGSEGV")]
    deck += [("excess", kind) for kind in EXCESSES] + [("store", "locked")]
    while True:
        yield from dice.sample(deck, len(deck))


class Saboteur:
    def __init__(
        self,
        host: Host,
        referee: Referee,
        rogues: Mapping[str, Path],
        store: Path,
        dice: random.Random,
    ) -> None:
        self.session: Session = host.session(
            "saboteur", provide={"chaos.hold": self._hold}, on_notice=lambda notice: None
        )
        self.began = 0.0  # When the latest fault struck.
        self._host = host
        self._referee = referee
        self._rogues = rogues
        self._store = store
        self._dice = dice
        self._serials = count()
        self._glutton = Glutton(host, store.parent)
        self._holding = anyio.Event()

    async def cause(self, target: str, what: str) -> str:
        """Return whom the host blamed, in words."""
        host, referee = self._host, self._referee
        if target in ("excess", "store"):
            return await self._cause_outside(what)
        try:
            # Under one id, the overruns of earlier faults would count against it.
            path, id = self._rogues.get(target, self._rogues["wasm"]), f"rogue{next(self._serials)}"
            rogue = await self.session.load(path, id=id)
        except LoadError as error:
            referee.broke("service did not come back", str(error))
            return "nobody"
        guilty, strikes = what not in _FROM_OUTSIDE, self._strikes()
        referee.suspect, referee.crashed = f"{rogue.tenant}/{rogue.name}" if guilty else None, False
        self.began = monotonic()
        if not guilty:
            failure = await self._signal(what)
        elif target == "worker":
            failure = await self._fault_inside(rogue)
        else:
            failure = await referee.call(self.session, {"tool": what}, guarded=True)
        if rogue.status != "loaded":  # A guard that is gone must go on refusing.
            await referee.call(self.session, {"tool": "loop"}, guarded=True)
        struck = self._strikes() - strikes
        blame = self._judge(rogue, failure, struck, guilty, must_crash=target == "worker")
        await rogue.unload()
        # The third strike, or a tenant's third kill, shuts mods off until an operator steps in.
        shut_off = any(mod.status == "suspended" for mod in self.session.mods)
        if shut_off or host.status()["tenants"][rogue.tenant]["suspended"]:
            await referee.call(self.session, {"tool": "Bash", "command": "--force"}, guarded=True)
            await host.recover()
        return blame

    async def _cause_outside(self, what: str) -> str:
        """Cause trouble outside the sandboxes. It must cost no other tenant a call or a write."""
        referee, strikes = self._referee, self._strikes()
        referee.suspect, referee.crashed, referee.worker_stays = TENANT, False, True
        self.began = monotonic()
        if what == "locked":
            await anyio.to_thread.run_sync(_hold_lock, self._store)
        else:
            size, at_once = (_draw(self._dice, most) for most in EXCESSES[what])
            if lost := await self._glutton.indulge(what, size, at_once):
                referee.broke("a stored write was lost", f"by {lost} sessions as they ended")
        referee.worker_stays = False
        if self._strikes() > strikes:
            referee.broke("a culprit was not blamed", "its tenant cost the worker a strike")
        return "the mod: unloaded" if referee.crashed else "nobody"

    def _judge(
        self, rogue: Mod, failure: Mapping[str, Any], strikes: int, guilty: bool, must_crash: bool
    ) -> str:
        referee = self._referee
        if referee.crashed:
            blame = "the mod: unloaded"
        elif failure.get("mod") == rogue.name and failure["cause"] != "lost":
            blame = f"the {'mod' if failure['cause'] == 'cpu' else 'hook'}: {failure['cause']}"
        else:
            blame = "nobody: a strike" if strikes else "nobody"
        if guilty and (strikes or blame == "nobody" or (must_crash and not referee.crashed)):
            referee.broke("a culprit was not blamed", f"{strikes} strikes; blamed was {blame}")
        return blame

    async def _signal(self, name: str) -> Any:
        """Signal the worker while a guard is in the middle of deciding on a call."""
        self._holding = anyio.Event()

        async def strike() -> None:
            await self._holding.wait()
            self.began = monotonic()
            await _FROM_OUTSIDE[name](self._host)

        with anyio.move_on_after(2 * self._referee.patience):
            async with anyio.create_task_group() as group:
                group.start_soon(strike)
                return await self._referee.call(self.session, {"tool": "hold"}, guarded=True)
        self._referee.broke("service did not come back", "the worker was not replaced")
        return {}

    async def _fault_inside(self, rogue: Mod) -> Any:
        for _ in range(_SHOTS):
            pids = self._host.worker_pids
            async with anyio.create_task_group() as group:
                group.start_soon(fault_worker_inside, rogue)
                failure = await self._referee.call(self.session, {"tool": "loop"}, guarded=True)
                if self._host.worker_pids != pids:
                    break
                group.cancel_scope.cancel()
            await rogue.reload()
        return failure

    async def _hold(self, caller: Caller, e: object) -> None:
        self._holding.set()
        await anyio.sleep_forever()

    def _strikes(self) -> int:
        return int(self._host.status()["workers"][0]["strikes"])


def _draw(dice: random.Random, most: int) -> int:
    """The most one time in three, and otherwise any order of magnitude up to it."""
    return round(math.pow(most, min(1, dice.uniform(0, 1.5))))


def _hold_lock(store: Path) -> None:
    with closing(sqlite3.connect(store, timeout=30, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        sleep(_LOCK_SECONDS)
