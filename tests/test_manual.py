"""The samples in the README and on the embedding page run, and every link leads somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "abi/README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def output_of(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readme_embeds_its_mod(tmp_path):
    mod, program = samples("README.md")
    (tmp_path / "guard.py").write_text(mod)
    assert program.rpartition("# ")[2] in output_of(program, tmp_path)


@pytest.mark.parametrize(
    ("number", "shown"), [(0, "refused"), (1, "{'deny': 'Too expensive.'}"), (2, "Hello there")]
)
def test_the_embedding_page(number, shown):
    assert len(samples("docs/embedding.md")) == 3
    assert shown in output_of(samples("docs/embedding.md")[number], ROOT)


def test_the_page_on_installed_mods():
    [code] = samples("docs/tenants.md")
    refused, paid, error = output_of(code, ROOT).splitlines()[:3]
    assert ("deny" in refused, "paid" in paid, "cap.py:1" in error) == (True, True, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
