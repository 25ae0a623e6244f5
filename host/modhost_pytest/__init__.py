"""The pytest plugin of `modhost.testing`.

pytest imports it in every run, so it stands outside `modhost` and imports that only on demand.
"""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from modhost.testing import Kit, Lab

_KIT = pytest.StashKey["Kit"]()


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
        request.node.stash[_KIT] = kit
        yield kit


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Put what the mods printed, logged and showed in the test's report."""
    try:
        return (yield)
    finally:
        if (kit := item.stash.get(_KIT, None)) is not None:
            item.add_report_section("call", "mod output", kit.output)


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """Leave out a mod's vendored packages, whose tests would run outside the sandbox."""
    is_library = collection_path.name == "vendor" or any(collection_path.glob("*.dist-info"))
    if is_library and any(map(_is_mod, collection_path.parents)):
        return True
    return None


def _is_mod(folder: Path) -> bool:
    return (folder / ".claude-plugin/plugin.json").is_file()
