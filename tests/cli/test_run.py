import json
import signal
import subprocess

import pytest

LS = '{"tool": "Bash", "command": "ls"}'


def results(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_one_event_with_a_trace(cli, samples):
    push = '{"tool": "Bash", "command": "git push -f"}'
    guard = samples / "force-push-guard"
    done = cli("run", guard, "--event", "tool.call", "--input", push, "--trace")
    assert done.returncode == 0
    assert list(results(done)[0]) == ["deny"]
    assert "force-push-guard" in done.stderr and "refused" in done.stderr


def test_a_bad_line_loses_no_other(cli, samples):
    bad = [b"{oops", b"[1]", b"{}", b'{"tool": "\xe9"}', b"[" * 100_000, b"x" * (9 << 20)]
    bad += [b'{"tool": "A", "n": %b}' % number for number in (b"NaN", b"9" * 30)]
    lines = [b"\xef\xbb\xbf" + LS.encode(), b"", *bad, LS.encode()]
    done = cli("run", samples / "call-tally", "--event", "tool.call", stdin=b"\r\n".join(lines))
    first, *errors, last = results(done)
    assert first == last == {"result": {"command": "ls"}}
    assert [error["line"] for error in errors] == list(range(3, 3 + len(bad)))
    assert done.returncode == 1
    assert "line 6: the text is not UTF-8" in done.stderr


def test_lines_may_name_their_events(cli, samples):
    step = {"model": "m", "turnId": "t", "index": 0, "messageCount": 1}
    events = [
        ("tool.call", {"tool": "Bash", "command": "rm -r x"}),
        ("command.run", {"command": "tally"}),
        ("order.place", {"sku": 1}),
        ("turn.step", step),
        ("tool.cal", {}),
    ]
    stdin = "\n".join(json.dumps({"event": event, "input": e}) for event, e in events).encode()
    mods = samples / "call-tally", samples / "ask-first"
    done = cli("run", *mods, "--declare", "order.place", "--answer", "Yes", stdin=stdin)
    ran, tally, order, streamed, misspelt = results(done)
    assert ran == {"result": {"command": "rm -r x"}}
    assert tally == {"text": "1 in all: Bash 1"}
    assert order == {"sku": 1}
    assert len(streamed["chunks"]) == 1
    assert 'Did you mean "tool.call"' in misspelt["error"]


def test_options_go_to_their_mod_with_their_declared_type(cli, write):
    declared = {"type": "string", "title": "Pin", "description": "A pin"}
    for name, config in ("a", {"pin": declared}), ("b", {}):
        manifest = json.dumps({"name": name, "userConfig": config})
        write(f"{name}/.claude-plugin/plugin.json", manifest)
        write(f"{name}/hooks/hooks.json", '{"modules": ["mod.py"]}')
        write(f"{name}/hooks/mod.py", "def register(on, options): print(sorted(options.items()))")
    options = "--option", "pin=12", "--option", "b.n=3", "--option", "all=x=y"
    assert cli("run", "a", "b", *options).stderr.splitlines() == [
        "[a] output: [('all', 'x=y'), ('pin', '12')]",
        "[b] output: [('all', 'x=y'), ('n', 3)]",
    ]
    assert cli("run", "a", "--option", "c.n=3").returncode == 2


def test_grants_come_from_a_file(cli, write):
    write(
        "reader.py",
        """
        def register(on):
            @on("tool.call")
            async def read(api, e, next):
                return {"result": await api.fs.read("data/a.txt")}
        """,
    )
    write("data/a.txt", "hello")
    write("grants.toml", '\ufefffs_read = ["data"]\r\n')
    arguments = "run", "reader.py", "--event", "tool.call", "--input", LS
    refused = cli(*arguments)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "fs_read" in refused.stderr
    assert results(cli(*arguments, "--grants", "grants.toml")) == [{"result": "hello"}]


def test_results_are_utf8_whatever_the_locale(cli, write, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    mod = write("mod é.py", "def register(on): pass")
    done = cli("run", mod, "--event", "tool.call", "--input", '{"tool": "a", "text": "é✓"}')
    assert json.loads(done.stdout) == {"result": {"text": "é✓"}}


def test_a_mods_text_stays_text(cli, write):
    text = "\x1b[2J\x9b[bold]\u202e\U000e0041\nError: forged"
    write(
        "loud.py",
        f"""
        def register(on):
            @on("tool.call")
            async def shout(api, e, next):
                api.ui.toast({text!a})
                return {{"deny": {text!a}}}
        """,
    )
    write("broken.py", f"def register(on): raise ValueError({text!a})")
    done = cli("run", "loud.py", "--event", "tool.call", "--input", LS)
    assert results(done) == [{"deny": text}]
    for output in done.stdout, done.stderr, cli("run", "broken.py").stderr:
        first, *traceback = output.removesuffix("\n").split("\n")
        assert first.isprintable() and "[bold]" in first
        assert all(line.isprintable() and line.startswith("  | ") for line in traceback)


def test_a_store_that_cannot_open_is_no_fault_of_the_mod(cli, samples):
    assert cli("run", samples / "call-tally", "--store", "mysql://db").returncode == 3


@pytest.mark.parametrize(("how", "status"), [("interrupt", 130), ("close", 141)])
def test_it_ends_quietly(program, samples, without_notice, how, status):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [program, "run", samples / "call-tally", "--event", "tool.call"],
        bufsize=0,
        # A job that a shell puts in the background ignores SIGINT, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as process:
        process.stdin.write(LS.encode() + b"\n")
        assert process.stdout.readline()
        if how == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            process.stdout.close()
            process.stdin.write(LS.encode() + b"\n")
        assert process.wait(30) == status
        assert without_notice(process.stderr.read().decode()) == ""
