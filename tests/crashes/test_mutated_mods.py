"""Damaged copies of the sample mods load, or are refused with a reason of their own."""

import random
import re
import shutil
from pathlib import Path

import pytest

from modhost import Grants, LoadError
from support.faults import strikes

pytestmark = pytest.mark.anyio

SAMPLES = Path(__file__).parents[2] / "mods"
ODD = ("", "null", "None", "1e999", "9" * 25, '"\\ud800"', "[]", "{}", "[" * 999 + "]" * 999, "on")
OUR_FAULT = "could not be scanned|compiler ran out of memory or crashed|worker"


@pytest.mark.parametrize(
    "file",
    [
        "force-push-guard/.claude-plugin/plugin.json",
        "force-push-guard/hooks/hooks.json",
        "force-push-guard/hooks/guard.py",
        "loop-breaker/hooks/register.tsx",
    ],
)
async def test_one_token_replaced(host, tmp_path, file):
    name = file.partition("/")[0]
    shutil.copytree(SAMPLES / name, tmp_path / name)
    tokens = re.findall(r'"[^"\n]*"|\w+|\W+?', (SAMPLES / file).read_text(encoding="utf-8"))
    places = [at for at, token in enumerate(tokens) if len(token) > 1]
    chance, reasons = random.Random(file), []
    for _ in range(30):
        at = chance.choice(places)
        text = "".join([*tokens[:at], chance.choice(ODD), *tokens[at + 1 :]])
        (tmp_path / file).write_text(text, encoding="utf-8")
        async with host.session("acme") as session:
            try:
                await session.load(tmp_path / name, grants=Grants(allow_ungranted=True))
            except LoadError as error:
                reasons.append(str(error).replace(str(tmp_path), ""))
    assert reasons
    assert not [reason for reason in reasons if re.search(OUR_FAULT, reason)]
    assert strikes(host) == [0]
