"""Binds the capabilities that leave the session to their caller: files, web, children."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from modhost._base.errors import CallError
from modhost._capabilities import files, processes
from modhost._capabilities.context import Context
from modhost._dispatch.cores import in_tenant_thread
from modhost_abi.values import Value, encode


async def file(context: Context, e: dict[str, Any]) -> Value | None:
    household, grants = context.copy.household, context.copy.resident.grants
    work = files.OPS[context.name]
    return context.value(await in_tenant_thread(household, work, e, grants, household.limits))


async def fetch(context: Context, e: dict[str, Any]) -> Value | None:
    web = context.copy.household.supervisor.web
    return context.value(await web.fetch(e, context.copy.resident.grants))


async def run(context: Context, e: dict[str, Any]) -> Value | None:
    household, grants = context.copy.household, context.copy.resident.grants
    with _child(context):
        return context.value(await processes.run(e, grants, household.limits, household.cwd))


async def spawn(context: Context, e: dict[str, Any]) -> Value | None:
    household, grants = context.copy.household, context.copy.resident.grants

    async def emit(chunk: dict[str, Any]) -> None:
        assert context.emit is not None
        await context.emit(encode(chunk))

    with _child(context):
        return context.value(
            await processes.spawn(e, grants, household.limits, household.cwd, emit)
        )


@contextmanager
def _child(context: Context) -> Iterator[None]:
    calls, most = context.copy.calls, context.copy.household.limits.processes
    if calls.processes >= most:
        raise CallError(f"past Limits.processes ({most})", "limit")
    calls.processes += 1
    try:
        yield
    finally:
        calls.processes -= 1
