"""One host for each module, with a tenant that has the policy mod and a tenant that has none."""

import pytest

from modhost import Host
from support.tool_mods import write_policy


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return write_policy(tmp_path_factory.mktemp("mods"))


@pytest.fixture(scope="module")
async def sessions(policy):
    async with (
        Host(store="sqlite://") as host,
        host.session("acme") as acme,
        host.session("plain") as plain,
    ):
        await acme.load(policy)
        yield {"acme": acme, "plain": plain}
