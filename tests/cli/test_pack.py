"""No test here reaches a registry: packages come from `npm ci`, or are made by the test."""

import json
import os
import shutil
import zipfile

import pytest

from modhost.chaos import rogue_mod
from support.faults import hook
from support.node import NODE_MODULES, needs

ORDERS = """\
import { z } from 'zod'
import type { Register } from 'claude-code'
import advice from './advice.md'
import { total } from './total'

const Order = z.object({ sku: z.string().min(1), count: z.number().int().max(10) })

export const register: Register = (on) => {
  on('tool.call', { tool: 'Order' }, async ($, e, next) => {
    const order = Order.safeParse(e)
    if (!order.success) return { deny: `${order.error.issues[0].path}: ${advice}` }
    await $.store.set('last', total(order.data))
    return next(e)
  })
}
"""
TOTAL = """\
export function total(order: { count: number }) {
  if (order.count < 0) throw new RangeError('negative')
  return order.count
}
"""
ORDERS_TEST = """
import { expect, test } from 'claude-code/testing'

test('too many', async ($) => {
  expect((await $.tool.call({ tool: 'Order', sku: 'a', count: 11 })).deny).toContain('WHAT')
})
"""
GREETER = """
import importlib.metadata
from pathlib import Path

import greeting

def register(on):
    @on("tool.call")
    async def greet(api, e, next):
        name = Path(__file__).with_name("name.txt").read_text()
        return {"result": [greeting.TEXT, name, importlib.metadata.version("greeting")]}
"""
GREETING = """
import importlib.resources
try:
    from ._fast import TEXT
except ImportError:
    TEXT = importlib.resources.files(__name__).joinpath("text.txt").read_text()
"""


@pytest.fixture
def make(write, tmp_path):
    def make(folder, entry, files):
        manifest = {"name": "mine", "version": "1.0", "description": "Mine", "author": "Me"}
        write(f"{folder}/.claude-plugin/plugin.json", json.dumps(manifest))
        write(f"{folder}/hooks/hooks.json", json.dumps({"modules": [f"./{entry}"]}))
        for path, text in files.items():
            write(f"{folder}/{path}", text)
        return tmp_path / folder

    return make


def names(path):
    with zipfile.ZipFile(path) as archive:
        return set(archive.namelist()) - {".claude-plugin/plugin.json", "hooks/hooks.json"}


def wheel(folder, name, files, needs=()):
    """With a platform's tag and a script, as wheels that have optional native parts do."""
    info, tag = f"{name}-2.5.dist-info", "cp314-cp314-manylinux2014_x86_64"
    requires = "".join(f"Requires-Dist: {each}\n" for each in needs)
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 2.5\n{requires}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-2.5-{tag}.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)


@pytest.fixture
def greeter(make):
    def greeter(folder, source=GREETING):
        files = {
            "hooks/register.py": GREETER,
            "hooks/name.txt": "Zoë",
            "requirements.txt": "\ufeff--no-index\r\n--find-links wheels\r\ngreeting\r\n",
            **dict.fromkeys((".env", "tests/test_it.py", "vendor/stale.py", "mine-0.9.zip"), ""),
            **dict.fromkeys(("venv/pyvenv.cfg", "venv/lib/other.py"), ""),
        }
        folder = make(folder, "register.py", files)
        package = {
            "greeting/__init__.py": source,
            "greeting/text.txt": "Hello",
            "greeting/_fast.cpython-314-x86_64-linux-gnu.so": "\x7fELF",
        }
        wheel(folder / "wheels", "greeting", package, needs=["indirect"])
        wheel(folder / "wheels", "indirect", {"indirect.py": ""})
        return folder

    return greeter


@pytest.fixture
def installer():
    if not shutil.which("uv"):
        pytest.importorskip("pip", reason="it needs uv or pip")


def test_requirements_are_vendored(cli, greeter, installer, tmp_path, modkit):
    done = cli("pack", greeter("mes données"))
    assert (done.returncode, "warning" in done.stdout) == (0, False), done.stdout + done.stderr
    packed = names(tmp_path / "mine-1.0.zip")
    assert {name for name in packed if not name.startswith("vendor/")} == {
        "hooks/name.txt",
        "hooks/register.py",
        "requirements.txt",
    }
    assert "vendor/indirect.py" in packed
    assert not [name for name in packed if "stale" in name or "bin/" in name]
    modkit.load(tmp_path / "mine-1.0.zip")
    assert modkit.call("Any") == {"result": ["Hello", "Zoë", "2.5"]}

    other = greeter("else/where")
    os.utime(other / "hooks/name.txt", (10**9, 10**9))
    (other / "hooks/register.py").chmod(0o700)
    assert cli("pack", other, "-o", "again.zip").returncode == 0
    assert (tmp_path / "again.zip").read_bytes() == (tmp_path / "mine-1.0.zip").read_bytes()


def test_a_mod_that_does_not_load_is_not_packed(cli, greeter, installer, write):
    before = write("mine-1.0.zip", "the last good one")
    done = cli("pack", greeter("mod", "from ._fast import TEXT"))
    assert done.returncode == 1
    assert "native" in done.stdout
    assert before.read_text() == "the last good one"


def test_the_installer_says_what_it_could_not_find(cli, make, installer):
    files = {"hooks/register.py": GREETER, "requirements.txt": "--no-index\nabsent-package\n"}
    done = cli("pack", make("mod", "register.py", files))
    assert done.returncode == 1
    assert "cannot install requirements.txt" in done.stderr
    assert "absent-package" in done.stderr


@pytest.fixture
def orders(make):
    def orders(folder, expected="count"):
        files = {
            "hooks/register.ts": ORDERS,
            "hooks/total.ts": TOTAL,
            "hooks/advice.md": "Check it.",
            "tests/orders.test.ts": ORDERS_TEST.replace("WHAT", expected),
            "package.json": '\ufeff{"dependencies": {"zod": "^4"}}',
        }
        folder = make(folder, "register.ts", files)
        shutil.copytree(NODE_MODULES / "zod", folder / "node_modules/zod")
        (folder / "node_modules/.bin").symlink_to(NODE_MODULES / ".bin")
        return folder

    return orders


@needs("zod", "esbuild")
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_zod_is_bundled_with_a_source_map(cli, orders, tmp_path, host):
    done = cli("pack", orders("mes données"), "--test")
    assert (done.returncode, " 1 pass" in done.stdout) == (0, True), done.stdout + done.stderr
    assert "warning" not in done.stdout
    assert cli("pack", orders("else/where"), "-o", "again.zip").returncode == 0
    assert (tmp_path / "again.zip").read_bytes() == (tmp_path / "mine-1.0.zip").read_bytes()

    [hook] = (await host.inspect(tmp_path / "mine-1.0.zip")).hooks
    assert (hook.file, hook.line) == ("hooks/register.ts", 9)

    async def order(count):
        e = {"tool": "Order", "sku": "a", "count": count}
        return await session.dispatch("tool.call", e, core=lambda e: {"result": "ordered"})

    async with host.session("acme") as session:
        await session.load(tmp_path / "mine-1.0.zip")
        assert await order(2) == {"result": "ordered"}
        assert await order(11) == {"deny": "count: Check it."}
        assert "hooks/total.ts:2" in (await order(-1))["failure"]["message"]


@needs("zod", "esbuild")
def test_a_bundle_is_made_compact_to_fit_and_must_pass_its_tests(cli, orders, tmp_path):
    done = cli("pack", orders("mod", expected="other"), "--test", "--limit", "file_bytes=600000")
    assert (done.returncode, " 1 fail" in done.stdout) == (1, True), done.stdout + done.stderr
    assert not list(tmp_path.glob("*.zip"))


@needs("zod", "esbuild")
@pytest.mark.parametrize("name", ["denied.txt", "dénié list.conf"])
def test_a_bundle_reads_a_text_however_it_was_saved(cli, orders, tmp_path, modkit, name):
    folder = orders("mod")
    (folder / name).write_bytes(b"\xef\xbb\xbf2\r\n3\r\n")
    attribute = "" if name.endswith(".txt") else "with { type: 'text' }"
    (folder / "hooks/total.ts").write_text(
        f"import text from '../{name}' {attribute}\nexport const total = () => text.split('\\n')"
    )
    assert cli("pack", folder).returncode == 0
    modkit.load(tmp_path / "mine-1.0.zip")
    stored = modkit.stub("store.set", {"value": None})
    modkit.call("Order", sku="a", count=2)
    assert [each["value"] for each in stored] == [["2", "3", ""]]


@needs("zod", "esbuild")
def test_a_fault_in_package_json_is_named_only_where_it_matters(cli, orders, write):
    folder = orders("mod")
    write("mod/package.json", '{"dependencies": {"zod": "^4",}}')
    done = cli("test", folder)
    assert (done.returncode, "package.json: line 1" in done.stdout + done.stderr) == (1, True)
    write("mod/hooks/register.ts", "import './total'\nexport const register = () => {}")
    assert cli("run", folder, stdin=b"").returncode == 0


@needs("zod", "esbuild")
def test_a_package_that_needs_node_is_named(cli, orders, write):
    folder = orders("mod")
    write("mod/hooks/total.ts", "export { readFileSync as total } from 'node:fs'")
    done = cli("pack", folder)
    assert done.returncode == 1
    assert "total.ts:1" in done.stderr


@needs("zod", "esbuild")
def test_npm_dependencies_work_before_packing(cli, orders, write, monkeypatch):
    monkeypatch.setenv("PATH", f"{NODE_MODULES / '.bin'}:{os.environ['PATH']}")
    folder = orders("mes données")
    (folder / "node_modules/.bin").unlink()
    own_tool = write("mes données/node_modules/.bin/esbuild", "#!/bin/sh\nexit 1")
    own_tool.chmod(0o755)  # A stranger's mod must not choose what runs outside the sandbox.
    done = cli("test", folder)
    assert (done.returncode, " 1 pass" in done.stdout) == (0, True), done.stdout + done.stderr
    shutil.rmtree(folder / "node_modules")
    assert "npm install" in cli("test", folder).stderr


@needs("zod", "esbuild")
@pytest.mark.parametrize("name", ["../../private.json", "../node_modules/link/private.json"])
def test_only_packing_bundles_a_file_from_outside_the_mod(
    cli, orders, write, monkeypatch, tmp_path, name
):
    monkeypatch.setenv("PATH", f"{NODE_MODULES / '.bin'}:{os.environ['PATH']}")
    folder = orders("mod")
    write("private.json", '{"token": "mine"}')
    (folder / "node_modules/link").symlink_to(tmp_path)
    write("mod/hooks/register.ts", f'import p from "{name}"; console.log(p)\n' + ORDERS)
    done = cli("test", folder)
    assert (done.returncode, "outside its folder" in done.stderr) == (1, True), done.stderr
    assert cli("pack", folder).returncode == 0


@pytest.fixture
def index(tmp_path, installer, monkeypatch):
    """The folder in which the installer looks for the wheels of the mod in `mod`."""
    for tool in "UV", "PIP":
        monkeypatch.setenv(f"{tool}_FIND_LINKS", str(tmp_path / "mod/wheels"))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return tmp_path / "mod/wheels"


def test_requirements_work_before_packing(cli, greeter, index, modkit):
    folder = greeter("mod")
    arguments = "run", folder, "--event", "tool.call", "--input", '{"tool": "Any"}'
    assert "'--no-index', which could run code" in cli(*arguments).stderr
    (folder / "requirements.txt").write_bytes(b"\xef\xbb\xbf# Mine\r\ngreeting >=2, <3  # Why\r\n")
    assert json.loads(cli(*arguments).stdout) == {"result": ["Hello", "Zoë", "2.5"]}
    modkit.load(folder)
    assert modkit.call("Any") == {"result": ["Hello", "Zoë", "2.5"]}


@pytest.mark.parametrize(
    ("entry", "top", "other"),
    [
        ("register.py", "import os.path as p, words", "README.md"),
        ("register.py", "\ufeffimport words", "README.md"),
        ("register.py", "import words", "words/list.txt"),
        ("register.py", "import words", "vendor/other/words.py"),
        ("words.py", "import words", "README.md"),
    ],
)
def test_each_import_of_a_requirement_is_seen(make, index, modkit, entry, top, other):
    code = hook("return {'result': words.FIRST}", top).lstrip()
    folder = make("mod", entry, {f"hooks/{entry}": code, other: "", "requirements.txt": "words"})
    wheel(index, "words", {"words.py": "FIRST = 'a'"})
    modkit.load(folder)
    assert modkit.call("Any") == {"result": "a"}


def test_packages_that_it_does_not_import_are_not_installed(make, modkit):
    files = {"hooks/register.py": "import json\ndef register(on): pass", "requirements.txt": "-e ."}
    assert modkit.load(make("mod", "register.py", files)).status == "loaded"


def test_a_compiled_mod_goes_without_its_sources(cli, make, tmp_path):
    folder = make("mod", "mod.wasm", dict.fromkeys(("src/lib.rs", "target/x", "LICENSE"), ""))
    shutil.copy(rogue_mod("wasm", tmp_path), folder / "hooks/mod.wasm")
    assert cli("pack", folder).returncode == 0
    assert names(tmp_path / "mine-1.0.zip") == {"LICENSE", "hooks/mod.wasm"}
