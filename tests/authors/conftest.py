"""Mods as their authors first write them, run through `modkit` under the default limits."""

import pytest

from modhost.testing import Lab


@pytest.fixture(scope="package")
def modlab():
    with Lab() as lab:
        yield lab
