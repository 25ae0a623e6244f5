"""Reloads a mod whenever its files change."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from modhost._base.errors import LoadError
from modhost._base.log import log

if TYPE_CHECKING:  # A host imports the supervisor while its first worker starts.
    from modhost._lifecycle.loaded_mod import LoadedMod
    from modhost._lifecycle.session import SessionState

_Stage = Callable[[str], str]


def watch_files(session: SessionState, mod: LoadedMod, path: str, stage: _Stage = str) -> None:
    """`stage` gives the path to load for the one that is watched, and may block."""
    mod.watching = anyio.CancelScope()
    session.services.tasks.spawn(_reload_on_change, session, mod, path, stage, mod.watching)


async def _reload_on_change(
    session: SessionState, mod: LoadedMod, path: str, stage: _Stage, scope: anyio.CancelScope
) -> None:
    import watchfiles

    stop = threading.Event()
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

    with scope:
        try:
            first = True
            while True:
                await session.services.tasks.in_thread(wait_for_change, first)
                first = False
                await _reload_if_changed(session, mod, path, stage)
        finally:
            stop.set()


async def _reload_if_changed(
    session: SessionState, mod: LoadedMod, path: str, stage: _Stage
) -> None:
    try:
        path = await session.services.tasks.in_thread(stage, path)
        package = await session.services.programs.read(session.tenant.share, path)
        if package.digest != mod.spec.program.package.digest and mod.status != "suspended":
            await session.reload(mod, path)
    except LoadError as error:
        if session.parts.callbacks.on_notice is None:
            log.warning("mod not reloaded", mod=mod.spec.name, reason=str(error))
        else:
            details = {"event": "reload", "cause": "load", "refused": False}
            mod.instance.reporter.say("failure", str(error), **details)
