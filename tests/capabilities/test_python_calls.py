"""Where a Python mod is held to more than a JavaScript one."""

import pytest

from modhost import Grants
from support.probes import Rejected, until

pytestmark = pytest.mark.anyio

REF = "{'plugin': 'probe', 'key': 'n'}"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("api.store.get('n', 0)", r"too many arguments; it takes \(key\)"),
        ("api.store.get('n', default=0)", r"it takes \(key\)"),
        ("api.store.set('n', value=1)", "without a keyword"),
        ("api.store.keys(prefix='a')", "it takes none"),
        (f"api.state.set({REF}, 1, if_version=0)", r"\(ref, value, \{ifVersion\}\)"),
        ("api.http.fetch('', json={})", r'"json"; it takes \(url, \{method, '),
        ("api.ui.ask('Go?', choices=['a', 'b'])", "choices or {options, "),
        ("api.command.register(name='a', description='b', help='c')", "argumentHint"),
    ],
)
async def test_a_spare_argument_is_an_error(session, probe, call, words):
    mod = await probe(session, steps={"go": call}, grants=Grants(http=["127.0.0.1"]))
    with pytest.raises(Rejected, match=words):
        await mod("go")


async def test_javascript_ignores_it_and_a_missing_signal_is_not_one(session, probe):
    script = await probe(session, "store.get", name="script", js=True)
    assert await script("store.get", "n", 0) is None
    mod = await probe(session, steps={"go": "api.clock.sleep(0, signal=None)"})
    assert await mod("go") is None


async def test_a_native_mod_is_told_too(session):
    def register(on):
        @on("probe.run")
        async def run(api, e, next):
            with pytest.raises(Exception, match="too many arguments"):
                await api.store.get("n", 0)
            return {"told": True}

    await session.load(register)
    assert await session.dispatch("probe.run", {}) == {"told": True}


async def test_a_call_that_nobody_awaits_gives_a_warning(session, probe, notices):
    mod = await probe(session, "ui.status")
    await mod("ui.status", "a", "b")
    await until(lambda: notices)
    assert "it takes (text)" in notices[0].text
    assert notices[0].details["level"] == "warning"


async def test_an_unwritten_cell_reads_none(session, mod):
    hooks = f"""
        @on("probe.run")
        async def run(api, e, next):
            cell = await api.state.get({REF})
            return {{"read": [cell["value"], cell.get("value", 0), cell]}}
    """
    await mod(session, "probe", hooks)
    assert await session.dispatch("probe.run", {}) == {"read": [None, 0, {"version": 0}]}
