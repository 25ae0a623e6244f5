"""The pytest plugin of `modhost.testing`.

pytest imports it in every run, so it stands outside `modhost` and imports that only on demand.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from modhost.testing import Kit, Lab


@pytest.fixture(scope="module")
def modlab() -> Iterator["Lab"]:
    """The host that a file's tests share. Override it to give a `Lab` other limits."""
    from modhost.testing import Lab

    with Lab() as lab:
        yield lab


@pytest.fixture
def modkit(modlab: "Lab", request: pytest.FixtureRequest) -> Iterator["Kit"]:
    """A fresh session with stubs and a fake clock. `load()` finds the mod around the test."""
    with modlab.kit(near=request.path) as kit:
        yield kit
