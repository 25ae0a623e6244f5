import re
import runpy
from pathlib import Path

from modhost_abi.events.catalogue import EVENTS

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "reference.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_tables_follow_the_code():
    updated = runpy.run_path(str(DOCS / "update_reference.py"))["updated"]
    assert updated(PAGE) == PAGE, "run python docs/update_reference.py"


def test_every_event_is_listed():
    names = set(re.findall(r"`([\w.]+)[`(]", PAGE))
    assert [name for name in EVENTS if name.removeprefix("classic.") not in names] == []


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [grants] = blocks("toml")
    Path("grants.toml").write_text(grants)
    assert blocks("python")
    for code in blocks("python"):
        exec(code, {"__name__": "example"})
