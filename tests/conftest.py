"""Fixtures for tests that go through the public API, with a real worker."""

import json
import os
import textwrap

import pytest
import structlog

from modhost import Host
from modhost._base import system


def pytest_configure(config):
    config.addinivalue_line("markers", "linux: needs what only the Linux side of `system` has")
    if not system.is_linux():
        os.environ["MODHOST_ONE_WALL"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and not system.is_linux():
        pytest.skip("it needs Linux")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test may touch the user's own store. The cache of compiled runtimes is shared."""
    monkeypatch.setenv("MODHOST_HOME", os.fspath(tmp_path_factory.mktemp("home")))


@pytest.fixture
def logging_restored():
    """For tests that run the `modhost` command in this process, since it configures structlog."""
    before = structlog.get_config()
    yield
    structlog.configure(**before)


@pytest.fixture
async def host():
    async with Host() as host:
        yield host


@pytest.fixture
async def session(host):
    async with host.session("acme") as session:
        yield session


@pytest.fixture
def write(tmp_path):
    """`write("guard.py", text)` makes a file under the test's folder and returns its path."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    return write


@pytest.fixture
def write_mod(write):
    """`write_mod("audit.py", text, observer=True)` makes a mod's folder and returns its path.
    The keywords are the manifest's `modhost` key, and `files` are put beside the manifest."""

    def write_mod(entry, text, files=(), **declared):
        name = entry.partition(".")[0]
        write(f"{name}/.claude-plugin/plugin.json", json.dumps({"name": name, "modhost": declared}))
        write(f"{name}/hooks/hooks.json", json.dumps({"modules": [entry]}))
        for path, content in dict(files).items():
            write(f"{name}/{path}", content)
        return write(f"{name}/hooks/{entry}", text).parents[1]

    return write_mod
