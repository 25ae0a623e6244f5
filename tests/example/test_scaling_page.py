"""The code in docs/scaling.md runs, and its table follows from its figures."""

import re

from example.driving import ROOT

PAGE = (ROOT / "docs/scaling.md").read_text(encoding="utf-8")
WORKERS, SIZING = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_host_starts_two_workers(capsys):
    exec(WORKERS, {})
    assert "2 workers" in capsys.readouterr().out


def test_the_table_is_what_the_script_prints(capsys):
    exec(SIZING, {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^\| \d+% .*", PAGE, re.MULTILINE)
