"""Marks that choose the databases behind the fixture `url` of tests/store."""

import inspect

import pytest

from modhost import Limits

LIMITS = Limits()
lasting = pytest.mark.parametrize("url", ["sqlite", "postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("url", ["postgres"], indirect=True)
one_loop = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def settled(answer):
    return await answer if inspect.isawaitable(answer) else answer
