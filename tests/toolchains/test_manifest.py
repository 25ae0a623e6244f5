"""A compiled mod may declare itself in its manifest, for want of a custom section or beside one."""

import json
import re

import pytest
import wasmtime

from modhost import LoadError
from support.cc import ABI

pytestmark = pytest.mark.anyio
[SMALLEST] = re.findall(r"```wat\n(.*?)```", (ABI / "README.md").read_text(), re.DOTALL)
STRIPPED = re.sub(r"\(@custom.*\n", "", SMALLEST)


@pytest.fixture
def folder(tmp_path, write):
    def folder(wat, **declared):
        write(".claude-plugin/plugin.json", json.dumps({"name": "mod", "modhost": declared}))
        write("hooks/hooks.json", '{"modules": ["./mod.wasm"]}')
        (tmp_path / "hooks/mod.wasm").write_bytes(wasmtime.wat2wasm(wat))
        return tmp_path

    return folder


async def test_the_manifest_adds_to_a_section(host, folder):
    found = await host.inspect(folder(SMALLEST, events=["tool.call"], calls=["store.get"]))
    assert (list(found.events), list(found.calls)) == (["tool.call"], ["store.get"])


@pytest.mark.parametrize(
    ("wat", "declared", "message"),
    [
        (STRIPPED, {"calls": []}, 'give its manifest "modhost"'),
        (STRIPPED, {"events": ["tool.call"]}, 'no "hooks" message'),
        (SMALLEST, {"events": ["session.start"]}, 'add that to "events"'),
    ],
    ids=["undeclared", "no table", "disagreeing"],
)
async def test_a_guard_that_would_be_deaf_or_misdeclared_is_refused(
    session, folder, wat, declared, message
):
    with pytest.raises(LoadError, match=message):
        await session.load(folder(wat, **declared))
