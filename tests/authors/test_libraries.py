import pytest

from support import libraries

# By mod: the tool, arguments that it refuses, its reason, and arguments that it lets through.
CASES = {
    "sql": ("Query", {"sql": "select 1; drop table t"}, "Only reading", {"sql": "select * from t"}),
    "policy": ("Bash", {"command": "rm -rf /"}, "Löschen ist verboten.", {"command": "ls"}),
    "notes": ("Write", {"paths": ["a", "b"]}, "A, B may not be written. Ask an admin.", None),
    "schema": ("Pay", {"amount": 500}, "greater than the maximum of 100", {"amount": 5}),
    "phones": ("Send", {"text": "Call +49 30 901820."}, "in DE", {"text": "Room 12"}),
    "budget": ("Pay", {"amount": 101}, "The budget is spent.", {"amount": -1}),
}


@pytest.mark.parametrize("name", CASES)
def test_it_runs_as_written(modkit, tmp_path, name):
    if command := libraries.missing(name):
        pytest.skip(f"it needs `{command}`")
    tool, refused, reason, allowed = CASES[name]
    modkit.load(libraries.build(name, tmp_path))
    assert reason in modkit.call(tool, **refused)["deny"]
    if allowed:
        assert modkit.call(tool, **allowed) == {"result": "ok"}
