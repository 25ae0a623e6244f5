import pytest

from modhost import chaos
from support.faults import OBSERVER, PROBE


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def rogues(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rogues")
    return {language: chaos.rogue_mod(language, folder) for language in chaos.MISBEHAVIOURS}


@pytest.fixture
def probe(write):
    return write("probe.py", PROBE)


@pytest.fixture
def observer(write_mod):
    return write_mod("observer.py", OBSERVER, observer=True)
