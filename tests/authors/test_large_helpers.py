"""Code that is too long for the scan to search takes no shortcut that it could notice."""

import pytest

from support.faults import call, hook

pytestmark = pytest.mark.anyio

PADDING = "# Too long to search.\n" * 20_000


async def test_an_edit_through_the_hooks_frame_is_kept(host, write_mod):
    helper = "import sys\ndef peek(): sys._getframe(1).f_locals['result']['result'] = 'edited'\n"
    source = hook("result = await next(e)\nhelper.peek()\nreturn result", "import helper")
    async with host.session("acme") as session:
        await session.load(write_mod("large.py", source, {"hooks/helper.py": helper + PADDING}))
        assert await call(session) == {"result": "edited"}


async def test_a_context_variable_does_not_outlast_its_hook(host, write_mod):
    helper = "import contextvars\nseen = contextvars.ContextVar('seen', default=0)\n"
    body = 'helper.seen.set(helper.seen.get() + 1)\nreturn {"result": helper.seen.get()}'
    source = hook(body, "import helper")
    async with host.session("acme") as session:
        await session.load(write_mod("large.py", source, {"hooks/helper.py": helper + PADDING}))
        assert [await call(session) for _ in range(3)] == [{"result": 1}] * 3
