import os
import re


def test_the_demo_shows_each_outcome_and_leaves_the_store_alone(cli):
    done = cli("demo")
    assert done.returncode == 0
    for line in (
        r"=> build deploy.ini",
        r"force-push-guard +denied +cpu .* await",
        r"secret-redactor +rewrote",
        r"ask-first +denied",
        r"runaway +stopped",
    ):
        assert re.search(line, done.stdout)
    assert "made-up" not in done.stdout
    assert os.listdir(os.environ["MODHOST_HOME"]) == []


def test_prepare_covers_each_interpreter(cli):
    done = cli("prepare")
    assert done.returncode == 0
    assert "Python" in done.stdout and "TypeScript" in done.stdout
