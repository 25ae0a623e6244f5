import pytest


@pytest.mark.parametrize(
    "command",
    [
        "git push --force",
        "git push origin main -f",
        "git push -uf origin main",
        "git push origin +main",
        "git push --mirror",
        "git push --force-with-lease",
        "git -C repo -c a=b push -f",
        "/usr/bin/git 'push' \"--force\"",
        "git pu''sh -f",
        "make&&git push -f",
        "make\ngit push \\\n  -f",
        "git push 2>&1 --force",
        "GIT_TRACE=1 sudo -u deploy git push -f",
        "bash -lc 'cd repo; git push -f'",
        'echo "$(git push -f)"',
        "if true; then git push -f; fi",
        "# don't\ngit push -f\n# won't",
        "cat <<EOF\nit's\nEOF\ngit push -f",
    ],
)
def test_a_force_push_is_refused(modkit, command):
    modkit.load()
    assert "force push" in modkit.call("Bash", command=command)["deny"]


@pytest.mark.parametrize(
    "command", ["cat .env", "cp app/.env.local /tmp", "echo A=1>.env", "node --env-file=.env a.js"]
)
def test_a_command_may_not_touch_an_env_file(modkit, command):
    modkit.load()
    assert ".env" in modkit.call("Bash", command=command)["deny"]


@pytest.mark.parametrize(
    "command",
    [
        "git push --follow-tags origin fix-f",
        "git push && rm -f lock",
        "git commit -m 'never git push --force'",
        "git stash push -f",
        "echo git push --force",
        "echo .env >> .gitignore",
        "cat .env.example .envrc",
        "grep -r process.env src",
    ],
)
def test_a_lookalike_runs(modkit, command):
    modkit.load()
    assert modkit.call("Bash", command=command) == {"result": "ok"}


def test_a_file_tool_may_not_touch_an_env_file(modkit):
    modkit.load()
    assert "deny" in modkit.call("Write", file_path="/srv/app/.env", content="")
    assert "result" in modkit.call("Read", file_path="/srv/app/.env.example")


def test_a_lease_can_be_allowed(modkit):
    modkit.load(options={"allow_lease": True})
    assert "result" in modkit.call("Bash", command="git push --force-with-lease")
    assert "deny" in modkit.call("Bash", command="git push --force-with-lease --force")
