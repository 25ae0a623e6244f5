import subprocess
import sys

import pytest

from modhost import LoadError
from support.faults import hook

BROKEN = hook('return {"deny": "No."} if "sudo" in e["comand"] else await next(e)')


@pytest.mark.parametrize("observer", [False, True])
def test_a_hook_that_fails_fails_the_test(modkit, write_mod, observer):
    modkit.load(write_mod("guard.py", BROKEN, observer=observer))
    with pytest.raises(AssertionError, match=r"KeyError: 'comand' \(hooks/guard.py:5\)"):
        modkit.call("Bash", command="sudo ls")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("os.abort()", "guard"),
        ("return 'junk'", "wrong shape"),
        ("api.clock.after(0, lambda: 1 / 0)\nreturn await next(e)", "ZeroDivisionError"),
    ],
)
def test_so_does_any_other_kind_of_failure(modkit, write, body, words):
    modkit.load(write("guard.py", hook(body, "import os")))
    with pytest.raises(AssertionError, match=words):
        modkit.call("Bash")
        modkit.clock.advance(1)


def test_a_failure_can_be_expected(modkit, write):
    modkit.load(write("guard.py", BROKEN))
    with modkit.expect_failure("KeyError") as failures:
        assert "deny" in modkit.call("Bash")
    assert [failure.mod for failure in failures] == ["guard"]
    with pytest.raises(AssertionError, match="KeyError"), modkit.expect_failure("ValueError"):
        modkit.call("Bash")
    with pytest.raises(AssertionError, match="no hook failed"), modkit.expect_failure():
        modkit.call("Bash", comand="ls")


def test_a_failed_start_is_only_a_load_error(modkit, write):
    with pytest.raises(LoadError, match="ZeroDivisionError"):
        modkit.load(write("guard.py", "def register(on): on('session.start', lambda *_: 1 / 0)"))
    assert modkit.call("Bash") == {"result": "ok"}


def test_pytest_shows_the_output_of_a_mod_and_leaves_its_vendored_tests_out(write_mod):
    trap = "raise SystemExit('vendored code ran outside the sandbox')"
    files = {
        "tests/test_it.py": "def test_it(modkit):\n modkit.load()\n assert not modkit.call('Bash')",
        "vendor/conftest.py": trap,
        "vendor/lib/tests/test_lib.py": trap,
        "libs/other-1.0.dist-info/METADATA": "",
        "libs/other/test_other.py": trap,
    }
    folder = write_mod("talker.py", hook("print('hello\\x1b[2J')\nreturn await next(e)"), files)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", folder.name],
        cwd=folder.parent,
        capture_output=True,
        text=True,
    )
    assert "1 failed in" in done.stdout and "vendored code" not in done.stdout + done.stderr
    assert r"[talker] output: hello\x1b[2J" in done.stdout


def test_a_drawing_is_searched_past_null_props(modkit, write):
    text = """
    def register(on):
        @on("ui.render")
        async def draw(api, e, next):
            text = {"type": "Text", "children": ["a"]}
            return {"type": "Box", "props": None, "children": [text]}
    """
    modkit.load(write("boxes.py", text))
    assert [node["type"] for node in modkit.draw("Pane").find(text="a")] == ["Box", "Text"]
