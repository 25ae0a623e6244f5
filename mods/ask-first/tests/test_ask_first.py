import pytest


@pytest.mark.parametrize(
    "command", ["rm -rf build", "cd a && /bin/rm -fR b", "git reset --hard", "sh -c 'shred x'"]
)
def test_a_destructive_command_runs_only_after_a_yes(modkit, command):
    modkit.load()
    ran = modkit.stub("tool.call", {"result": ""})
    modkit.answer("No", "Yes")
    assert "said no" in modkit.call("Bash", command=command)["deny"]
    assert modkit.call("Bash", command=command) == {"result": ""}
    assert len(ran) == 1
    assert command in modkit.questions[0].text


def test_no_answer_is_a_no(modkit):
    modkit.load()
    assert "approval" in modkit.call("Bash", command="rm -r build")["deny"]


@pytest.mark.parametrize("command", ["rm notes.txt; ls -r", "git reset HEAD", "docker ps"])
def test_other_commands_ask_nothing(modkit, command):
    modkit.load()
    assert modkit.call("Bash", command=command) == {"result": "ok"}
    assert modkit.questions == []
