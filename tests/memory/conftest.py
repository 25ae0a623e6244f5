import pytest


@pytest.fixture
def anyio_backend():
    """What is tested here happens in the worker, whichever loop the host has."""
    return "asyncio"
