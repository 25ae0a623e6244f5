"""The Python blocks of a page of the docs."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)


def run_block(page, containing):
    """Run the one block that has this text, and return what it defined."""
    [block] = [block for block in blocks(page) if containing in block]
    exec(compile(block, page, "exec"), names := {})
    return names
