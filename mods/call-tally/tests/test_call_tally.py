def test_it_counts_by_tool_until_reset(modkit):
    modkit.load()
    for tool in ("Read", "Bash", "Bash"):
        assert modkit.call(tool) == {"result": "ok"}
    assert modkit.command("tally") == {"text": "3 in all: Bash 2, Read 1"}
    assert modkit.command("tally", "reset") == {"text": "No tool calls yet."}


def test_it_is_an_observer_with_a_command(modkit):
    assert not modkit.load().guard
    assert [command.name for command in modkit.commands] == ["tally"]
