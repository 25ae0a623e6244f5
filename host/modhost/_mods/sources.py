"""From what the embedder gives `load` to a program, and watching that for changes."""

import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from modhost._base.errors import LoadError
from modhost._base.log import log
from modhost._mods.native import Register
from modhost._mods.program import Program
from modhost._packages import Package, inline_package, read_package
from modhost_abi.wire.scan import Source

if TYPE_CHECKING:
    from modhost._mods.household import Household
    from modhost._mods.resident import Resident

ModSource = str | os.PathLike[str] | Register | Package


async def read_program(
    household: "Household", source: ModSource, options: Mapping[str, Any], name: str | None
) -> Program:
    if callable(source):
        package = inline_package(name or _name_of(source), Source("native", "", {}))
        return Program(package, dict(options), register=source)
    if not isinstance(source, Package):
        source = await household.tasks.in_thread(read_package, source, household.limits)
    return Program(source, source.options(options))


def _name_of(register: Register) -> str:
    name = getattr(register, "__name__", "native").strip("<>")
    return register.__module__.rpartition(".")[2] if name == "register" else name


async def reload_on_change(resident: "Resident", path: str) -> None:
    import watchfiles

    household, stop = resident.household, threading.Event()
    # Editors save by renaming, which would end a watch on the file itself.
    whole = os.path.isdir(path)
    changes = watchfiles.watch(
        path if whole else os.path.dirname(path),
        recursive=whole,
        stop_event=stop,
        yield_on_timeout=True,
        rust_timeout=50,
        debounce=500,
        raise_interrupt=False,
    )

    def wait_for_change(first: bool) -> None:
        # The first timeout shows that the watch is up. An edit may have come before that.
        next((batch for batch in changes if batch or first), None)

    with resident.lifetime:
        try:
            first = True
            while True:
                await household.tasks.in_thread(wait_for_change, first)
                first = False
                await _reload_if_changed(resident, path)
        finally:
            stop.set()


async def _reload_if_changed(resident: "Resident", path: str) -> None:
    household = resident.household
    try:
        package = await household.tasks.in_thread(read_package, path, household.limits)
        changed = package.digest != resident.copy.program.package.digest
        if changed and resident.status != "suspended":
            await resident.reload(None, None)
    except LoadError as error:
        if household.on_notice is None:
            log.warning("mod not reloaded", mod=resident.name, reason=str(error))
        else:
            resident.copy.say("failure", str(error), event="reload", cause="load", refused=False)
