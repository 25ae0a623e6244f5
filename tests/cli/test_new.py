import subprocess
import sys

import pytest
from click.testing import CliRunner

from modhost._cli import new


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("lang", ["python", "ts", "c"])
def test_a_new_mod_is_valid_and_passes_its_tests(cli, tmp_path, lang):
    folder = "mes données/my-mod"
    assert cli("new", folder, "--lang", lang).returncode == 0
    assert cli("validate", folder, "--strict").returncode == 0
    if lang == "ts":
        assert " 2 pass" in cli("test", folder).stdout
    else:
        python(tmp_path, "-m", "pytest", folder)


def test_two_new_mods_work_together(cli):
    cli("new", "first")
    cli("new", "deuxième", "--lang", "ts")
    done = cli("run", "first", "deuxième", "--event", "tool.call", "--input", '{"tool": "Read"}')
    assert (done.returncode, done.stderr) == (0, "")
    assert "deny" not in done.stdout


def test_the_types_catch_mistakes(cli, tmp_path):
    cli("new", "typed")
    with (tmp_path / "typed/hooks/register.py").open("a") as source:
        # Strict mypy reports an ignore that is not needed.
        source.write(
            "\n\nasync def wrong(api: Api, e: ToolCall, next: Next) -> None:\n"
            "    await api.store.get(1)  # type: ignore[arg-type]\n"
            '    e["tol"]  # type: ignore[typeddict-item]\n'
            "    next.evnt  # type: ignore[attr-defined]\n"
        )
    python(tmp_path, "-m", "mypy", "--strict", "typed/hooks/register.py")


def test_it_overwrites_nothing(cli, write):
    mine = write("mine/hooks/register.py", "precious")
    assert "already exists" in cli("new", "mine").stderr
    assert mine.read_text() == "precious"


@pytest.mark.parametrize("name", ["two words", "core", "claude-helper"])
def test_a_bad_name_makes_nothing(cli, tmp_path, name):
    assert cli("new", name).returncode == 1
    assert list(tmp_path.iterdir()) == []


def test_without_a_compiler_it_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setenv("PATH", "")
    done = CliRunner().invoke(new.command, [str(tmp_path / "mod"), "--lang", "c"])
    assert "pip install ziglang" in done.output
    assert (tmp_path / "mod/hooks/modhost.h").is_file()


def test_verbose_logs_reach_stderr_from_the_test_command(cli):
    cli("new", "fresh", "--lang", "ts")
    assert "mod loaded" in cli("-v", "test", "fresh").stderr
    assert "mod loaded" not in cli("test", "fresh").stderr
