"""One chaos run: a host of its own, steady tenants, and one fault after another."""

import os
import random
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import anyio

from modhost._api.host import Host
from modhost._api.session import Session
from modhost._base.grants import Grants
from modhost.chaos._faults import Saboteur, deal
from modhost.chaos._report import Incident, Report
from modhost.chaos._rogues import MISBEHAVIOURS, MODS, rogue_mod
from modhost.chaos._traffic import IDLE_MS, PATIENCE_SECONDS, WITNESS, Neighbour, Referee
from modhost_abi.limits import Limits

_SAMPLES = Path(__file__).parents[1] / "_samples"
_SAMPLE_NAMES = ("force-push-guard", "call-tally", "secret-redactor", "ask-first")
_TENANTS = ("acme", "globex", "initech")
_SHORTEST_HANG_MS = 500


async def run(
    mods: Sequence[str | os.PathLike[str]] = (),
    *,
    faults: int = 50,
    seed: int = 0,
    grants: Grants | None = None,
    hook_ms: float = 500,
    on_incident: Callable[[Incident], object] | None = None,
) -> Report:
    """Serve three tenants with `mods`, or with the samples, while a fourth causes `faults`.

    `seed` fixes the faults and the traffic. `hook_ms` is every mod's budget, kept short since each
    loop uses all of it. Tenants rest at random, so that their mods are parked and woken. The store
    is a temporary one. Raises `LoadError` if a mod does not load.
    """
    limits = Limits(hook_ms=hook_ms, hang_ms=max(2 * hook_ms, _SHORTEST_HANG_MS), idle_ms=IDLE_MS)
    dice, report = random.Random(seed), Report(seed)
    referee = Referee(report, PATIENCE_SECONDS + (2 * hook_ms + limits.hang_ms) / 1000)
    with TemporaryDirectory(prefix="modhost-chaos-") as folder:
        rogues = {language: rogue_mod(language, folder) for language in MISBEHAVIOURS}
        store = Path(folder, "store.db")
        async with Host(
            limits=limits, store=store, one_wall=True, on_status=referee.on_status
        ) as host:
            neighbours = []
            for tenant in _TENANTS:
                session = host.session(tenant, provide={"chaos.hold": _pass}, on_notice=_pass)
                await _load_witness(session)
                for path in mods or [_SAMPLES / name for name in _SAMPLE_NAMES]:
                    await session.load(path, grants=grants)
                neighbours.append(Neighbour(session, referee, random.Random(dice.random())))
                await neighbours[-1].warm_up()
            report.mods = [mod.name for mod in session.mods if mod.name != WITNESS]
            saboteur = Saboteur(host, referee, rogues, store, random.Random(dice.random()))
            await _load_witness(saboteur.session)
            wakings: dict[int, int] = {}  # By each life of the worker.
            async with anyio.create_task_group() as group:
                for neighbour in neighbours:
                    group.start_soon(neighbour.drive)
                for fault in islice(deal(dice), faults):
                    report.incidents.append(await _endure(fault, saboteur, neighbours, referee))
                    for neighbour in neighbours:
                        await neighbour.check_store(host)
                    [worker] = host.status()["workers"]
                    wakings[worker["pid"]] = worker.get("wakings", 0)
                    report.wakings = sum(wakings.values())
                    if on_incident is not None:
                        on_incident(report.incidents[-1])
                    if referee.stuck:
                        break
                group.cancel_scope.cancel()
    return report


async def _endure(
    fault: tuple[str, str], saboteur: Saboteur, neighbours: list[Neighbour], referee: Referee
) -> Incident:
    referee.fault, referee.latencies_ms = " ".join(fault), []
    blame = await saboteur.cause(*fault)
    for neighbour in neighbours:
        await neighbour.wait_for_service()
    recovery_ms = (monotonic() - saboteur.began) * 1000
    return Incident(referee.fault, blame, recovery_ms, tuple(referee.latencies_ms))


async def _load_witness(session: Session) -> None:
    await session.load(MODS / f"{WITNESS}.py", grants=Grants(calls=["chaos.hold"]))


def _pass(*arguments: object) -> None:
    pass
