"""Real faults, and a run that checks that each of them harms only its culprit.

`run` is what `modhost chaos` does. The misbehaving mods and the signals are here for your own
tests as well.
"""

from modhost.chaos._report import Incident, Report, Violation
from modhost.chaos._rogues import MISBEHAVIOURS, rogue_mod
from modhost.chaos._run import run
from modhost.chaos._signals import fault_worker_inside, kill_worker, stop_worker

__all__ = [
    "MISBEHAVIOURS",
    "Incident",
    "Report",
    "Violation",
    "fault_worker_inside",
    "kill_worker",
    "rogue_mod",
    "run",
    "stop_worker",
]
