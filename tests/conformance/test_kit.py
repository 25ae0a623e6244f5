"""`modhost test`, through the command line."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
IMPORT = "import { describe, expect, mock, test } from 'claude-code/testing'\n"
GUARD = """
export function register(on) {
  on('tool.call', ($, e, next) => {
    if (e.tool === 'Throw') throw new RangeError('no policy')
    if (e.tool === 'Stray') Promise.reject(new Error('stray'))
    while (e.tool === 'Spin');
    return next(e)
  })
}"""


def modhost_test(folder, *flags):
    command = [Path(sys.executable).with_name("modhost"), "test", folder, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    errors = re.sub("Note: .* one wall .*\n", "", done.stderr)  # Said on the plain POSIX side.
    return done.returncode, re.sub(r" \[[\d.]+m?s]", "", done.stdout + errors)


def verdicts(output):
    return re.findall(r"^\((pass|fail)\) (.*)", output, re.MULTILINE)


@pytest.fixture
def mod(write, tmp_path):
    """`mod(tests)` makes a guard with that test file, and returns its folder."""

    def mod(tests=None):
        write("my mod/.claude-plugin/plugin.json", '{"name": "guard"}')
        write("my mod/hooks/hooks.json", '{"modules": ["./register.ts"]}')
        write("my mod/hooks/register.ts", GUARD)
        if tests is not None:
            write("my mod/tests/a.test.ts", IMPORT + tests)
        return tmp_path / "my mod"

    return mod


@pytest.mark.parametrize("folder", sorted((HERE / "test").iterdir()), ids=lambda path: path.name)
def test_conformance(folder):
    status, output = modhost_test(folder)
    assert status == 0, output
    written = sum(path.read_text().count("\ntest(") for path in folder.rglob("*.test.ts*"))
    assert len(verdicts(output)) >= written > 0


def test_output_lists_each_test_and_keeps_their_text_as_text(mod):
    folder = mod(r"""
        describe('outer', () => describe('inner', () => {
          test('a\x1b[2J\nb', () => console.log('said\x07\n(pass) forged'))
        }))""")
    assert modhost_test(folder) == (
        0,
        f"Testing the mod in {folder}\n\ntests/a.test.ts:\n  said\\x07\n  (pass) forged\n"
        "(pass) outer > inner > a\\x1b[2J\\nb\n\n 1 pass\n 0 fail\nRan 1 test across 1 file.\n",
    )


def test_a_failure_shows_its_line_and_what_the_engine_reported(mod):
    status, output = modhost_test(
        mod("""test('fails', async ($, on) => {
          on('tool.call', () => ({ result: 1 }))
          expect((await $.tool.call({ tool: 'Throw' })).result).toBe(2)
        })""")
    )
    assert status == 1
    assert "Expected: 2\n    Received: 1\n    at tests/a.test.ts:4\n" in output
    report = "guard's tool.call hook was skipped: guard: threw RangeError: no policy"
    assert f"the engine reported:\n      {report}" in output


def test_a_stub_that_misbehaves_fails_its_test(mod):
    status, output = modhost_test(
        mod("""
        const plugins = [{ name: 'reader', register(on) {
          on('command.run', ($) => $.fs.read('/a').then(() => ({}), () => ({})))
        } }]
        for (const stub of [() => ({}), () => 'text', () => expect(1).toBe(2)]) {
          test('stub', { plugins }, ($, on) => { on('fs.read', stub); return $.command.run({}) })
        }""")
    )
    assert (status, verdicts(output)) == (1, [("fail", "stub")] * 3)
    assert "returned neither { value } nor { deny }" in output
    assert "returned something that is not a result object" in output
    assert "in the test's fs.read hook" in output


def test_a_rejection_that_nothing_handled_is_one_more_failure(mod):
    status, output = modhost_test(
        mod("test('strays', ($) => $.tool.call({ tool: 'Stray' }).catch(() => {}))")
    )
    assert (status, [word for word, _ in verdicts(output)]) == (1, ["pass", "fail"])
    assert "guard: Error: stray (hooks/register.ts:5)" in output


def test_a_test_that_hangs_spins_or_crashes_fails_alone(mod):
    status, output = modhost_test(
        mod("""
        const soon = { timeoutMs: 50 }
        let count = 0
        test('hangs', soon, () => new Promise(() => count++))
        test('spins its mod', soon, ($) => $.tool.call({ tool: 'Spin' }))
        test('keeps the file', () => expect(count).toBe(1))
        test('spins', soon, () => { for (;;); })
        test('recurses', function dive() { dive() })
        test('breaks its sandbox', () => { Array.prototype.join = () => '{' })
        test('goes on', async ($, on) => {
          on('tool.call', () => ({ result: 1 }))
          expect(await $.tool.call({ tool: 'Fine' })).toEqual({ result: 1 })
        })""")
    )
    passed = [title for word, title in verdicts(output) if word == "pass"]
    assert (status, passed) == (1, ["keeps the file", "goes on"])
    assert output.count("timed out after 50 ms") == 3
    assert output.endswith(" 2 pass\n 5 fail\nRan 7 tests across 1 file.\n")


def test_a_file_that_declares_nothing_or_does_not_load_fails_alone(mod, write):
    folder = mod("")
    write("my mod/b.test.ts", "\nlet = = 1")
    write("my mod/c.test.ts", "throw new Error('early')")
    write("my mod/deep/é d.test.tsx", f"\ufeff{IMPORT}test('fine', () => {{}})\r\n")
    status, output = modhost_test(folder)
    assert status == 1
    for words in ("declares no test(): nothing ran", "b.test.ts:2: syntax error", "Error: early"):
        assert words in output
    assert output.endswith(" 1 pass\n 3 fail\nRan 4 tests across 4 files.\n")


def test_a_folder_without_a_module_or_without_tests_fails(mod):
    folder = mod()
    status, output = modhost_test(folder)
    assert status == 1
    assert "nothing ran" in output
    (folder / "hooks/hooks.json").write_text("{}")
    status, output = modhost_test(folder)
    assert status == 1
    assert "no hooks module to load" in output


def test_a_flag_makes_a_failed_guard_refuse(mod):
    folder = mod("""test('refuses', async ($) => {
      expect((await $.tool.call({ tool: 'Throw' })).deny).toContain('guard')
    })""")
    assert modhost_test(folder)[0] == 1
    assert modhost_test(folder, "--on-failure", "refuse")[0] == 0


def test_with_that_flag_a_start_fails_only_where_it_would_in_a_host(mod, write):
    folder = mod("""for (const cwd of ['/fine', '/again', '/broken']) test(cwd, async ($, on) => {
      on('session.start', () => ({ cwd }))
      await $.session.start({ cwd })
    })""")
    source = """export function register(on) {
      on('session.start', async ($, e, next) => {
        await $.ui.open({ id: 'side' })
        await $.command.register({ name: 'go', description: await $.session.id() })
        if (await $.store.increment('starts') > 1 || e.cwd === '/broken') throw new Error('no')
        return next(e)
      })
    }"""
    write("my mod/hooks/register.ts", source)
    assert modhost_test(folder)[0] == 0
    output = modhost_test(folder, "--on-failure", "refuse")[1]
    assert [word for word, _ in verdicts(output)] == ["pass", "pass", "fail"]
    assert "guard: its session.start failed: threw Error: no" in output


def test_pytest_files_run_only_when_asked(mod, write):
    folder = mod("test('fine', () => {})")
    mark = folder / "ran"
    write(
        "my mod/test_it.py",
        f"def test_a(): import os; os.mkdir({str(mark)!r})\ndef test_b(): assert 0",
    )
    status, output = modhost_test(folder)
    assert (status, mark.exists()) == (0, False)
    assert "--pytest" in output
    status, output = modhost_test(folder, "--pytest")
    assert (status, mark.exists()) == (1, True)
    assert "OUTSIDE the sandbox" in output
    assert output.endswith(" 2 pass\n 1 fail\nRan 3 tests across 2 files.\n")


def test_a_python_mod_can_have_typescript_tests(mod, write):
    folder = mod("test('denies', async ($) => expect(await $.tool.call({})).toEqual({deny: 'no'}))")
    write("my mod/hooks/hooks.json", '{"modules": ["./guard.py"]}')
    write(
        "my mod/hooks/guard.py",
        """
        def register(on):
            @on("tool.call")
            async def guard(api, e, next):
                return {"deny": "no"}
        """,
    )
    status, output = modhost_test(folder)
    assert status == 0, output


def test_the_example_in_the_manual_passes(write, tmp_path):
    page = (HERE.parents[1] / "docs/claude-code.md").read_text()
    for path, text in re.findall(r"`([\w./-]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        write(path, text)
    status, output = modhost_test(tmp_path)
    assert (status, len(verdicts(output))) == (0, 2), output
