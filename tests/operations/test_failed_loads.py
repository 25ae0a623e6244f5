"""A first load that fails leaves nothing for the next mod of its name."""

import pytest

from modhost import Grants, LoadError

pytestmark = pytest.mark.anyio

GREETER = """
REF = {{"plugin": "greeter", "key": "last"}}

def register(on):
    @on("session.start")
    async def start(api, e, next):
        found = (await api.state.get(REF))["value"]
        await api.state.set(REF, "left over")
        await api.prompt.submit(text=f"found {{found}}")
        {ending}
"""


async def test_a_failed_load_leaves_no_state_and_no_call_counted_as_made(host, write):
    submitted, grants = [], Grants(calls=["prompt.submit"])
    cores = {"prompt.submit": lambda e: submitted.append(e["text"]) or e}
    broken = write("a/greeter.py", GREETER.format(ending="raise ValueError"))
    sound = write("b/greeter.py", GREETER.format(ending="return await next(e)"))
    async with host.session("acme", cores=cores) as session:
        with pytest.raises(LoadError, match="ValueError"):
            await session.load(broken, id="one", grants=grants)
        await session.load(sound, id="two", grants=grants)
    assert submitted == ["found None", "found None"]
