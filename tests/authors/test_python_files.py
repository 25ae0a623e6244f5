import random
import shutil

import pytest

from modhost import LoadError
from support.faults import hook

HEAD = "import glob, importlib.metadata, importlib.resources, os, pkgutil\nfrom pathlib import Path"
FILES = {
    "policy.txt": "\ufeffnö\r\nforce\r\n",
    "hooks/beside.txt": "beside",
    "hooks/rules/__init__.py": "",
    "hooks/rules/a.txt": "a",
    "hooks/texts/b.txt": "b",
    "vendor/lib/__init__.py": "",
    "vendor/lib/more.py": "",
    "vendor/lib/data/cafe\u0301.txt": "c",
    "vendor/lib-1.2.dist-info/METADATA": "Name: lib\nVersion: 1.2\n",
    "vendor/lib/.list": "hidden",
    ".env": "KEY=1",
}
READS = {
    "open('policy.txt').read()": "nö\nforce\n",
    "open('policy.txt', encoding='utf8').readline()": "nö\n",
    "pkgutil.get_data('lib', '.list').decode()": "hidden",
    "open('policy.txt', 'rb').read(3).hex()": "efbbbf",
    "[open('policy.txt', mode).mode for mode in ('r', 'rb')]": ["r", "rb"],
    "open(f'{api.plugin.root}/hooks/beside.txt').readlines()": ["beside"],
    "open(os.path.join(os.path.dirname(__file__), 'beside.txt')).read()": "beside",
    "(Path(__file__).resolve().parent / 'beside.txt').read_text()": "beside",
    "Path(__file__).with_name('beside.txt').resolve(strict=True).stat().st_size": 6,
    "sorted(path.name for path in Path('hooks').rglob('*.txt'))": ["a.txt", "b.txt", "beside.txt"],
    "glob.glob('hooks/*/?.txt')": ["hooks/rules/a.txt", "hooks/texts/b.txt"],
    "[files for _, _, files in os.walk('hooks/rules')]": [["__init__.py", "a.txt"]],
    "[Path(each).is_dir() for each in ('hooks', 'policy.txt', 'gone')]": [True, False, False],
    "importlib.resources.files('lib').joinpath('data/café.txt').read_text()": "c",
    "importlib.resources.read_text('lib.data', 'café.txt')": "c",
    "importlib.resources.read_text('rules', 'a.txt')": "a",
    "importlib.resources.read_text('texts', 'b.txt')": "b",
    "importlib.resources.files(__package__).joinpath('beside.txt').read_text()": "beside",
    "importlib.resources.files().joinpath('beside.txt').read_text()": "beside",
    "pkgutil.get_data('lib', 'data/café.txt').decode()": "c",
    "[each.name for each in pkgutil.iter_modules(__import__('lib').__path__)]": ["more"],
    "importlib.metadata.version('lib')": "1.2",
    "[each.name for each in importlib.metadata.distributions()]": ["lib"],
}


def answering(expression):
    return hook(f"return {{'result': {expression}}}", HEAD)


@pytest.mark.parametrize("packed", [False, True])
def test_a_mod_reads_its_own_files(modkit, write_mod, packed):
    folder = write_mod("reader.py", answering(f"[{', '.join(READS)}]"), FILES)
    modkit.load(shutil.make_archive(folder, "zip", folder) if packed else folder)
    assert dict(zip(READS, modkit.call("Read")["result"], strict=True)) == READS


def test_nothing_else_is_visible_and_nothing_is_written(modkit, write, write_mod):
    body = """
        found = []
        for path in e["paths"]:
            try:
                found.append(os.listdir(path) if os.path.isdir(path) else open(path).read())
            except FileNotFoundError:
                pass
        for mode in "w", "a", "r+", "xb":
            try:
                found.append(open("policy.txt", mode).write("x"))
            except PermissionError:
                pass
        return {"result": found}
    """
    secret = write("secret.txt", "secret")
    folder = write_mod("prober.py", hook(body, HEAD), FILES)
    (folder / "link.txt").symlink_to(secret)
    modkit.load(folder)
    outside = [str(secret), "../secret.txt", "link.txt", ".env", "/python/os.py", "/0"]
    assert modkit.call("Read", paths=outside) == {"result": []}


def test_a_folder_full_of_pictures_loads_within_the_default_memory(modkit, write_mod):
    folder = write_mod("reader.py", answering("open('policy.txt').read() + '😀'"), FILES)
    for number in range(12):
        (folder / f"{number}.png").write_bytes(random.Random(number).randbytes(1_000_000))
    modkit.load(folder, options={"greeting": "😀"})
    assert modkit.call("Read") == {"result": "nö\nforce\n😀"}


def test_a_single_file_sees_no_neighbour(modkit, write):
    write("notes.txt", "private")
    modkit.load(write("alone.py", answering("os.listdir()")))
    assert modkit.call("Read") == {"result": ["alone.py"]}


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ("open('beside.txt')", "the mod has hooks/beside.txt"),
        ("open('big.txt')", "Limits.file_bytes"),
        ("import big", "Limits.file_bytes"),
        ("import six", "No module named 'six'.*modhost pack"),
        ("import fast", "native extension.*pure Python"),
        ("import pydantic_core", 'native extension.*"pydantic<2"'),
        ("import jsonschema", "jsonschema==4.17.3"),
        ("import ssl", "not in a mod's sandbox"),
    ],
)
def test_what_is_missing_is_explained(modkit, write_mod, top, words):
    files = FILES | dict.fromkeys(("big.txt", "hooks/big.py"), "#" * (2 << 20))
    files["vendor/fast/__init__.py"] = "from . import _speed"
    files["vendor/pydantic_core/__init__.py"] = "from ._core import Model"
    files["vendor/pydantic_core/_core/__init__.pyi"] = ""
    files["vendor/pydantic_core/_core.abi3.so"] = ""
    files["vendor/fast/_speed.cpython-311-x86_64-linux-gnu.so"] = ""
    with pytest.raises(LoadError, match=words):
        modkit.load(write_mod("needy.py", hook("return await next(e)", top), files))


LATE = """
def register(on):
    @on("tool.call")
    async def hook(api, e, next):
        import late
        return {"result": late.VALUE}
"""


def test_a_file_that_is_imported_late_runs_only_then(modkit, write_mod):
    files = {
        "hooks/late.py": "print('ran')\nfrom . import later\nVALUE = later.VALUE",
        "hooks/later.py": "VALUE = 7",
        "vendor/result.py": "def (",
    }
    modkit.load(write_mod("main.py", LATE, files))
    assert not modkit.output
    assert modkit.call("Late") == {"result": 7}
    assert modkit.output == "[main] output: ran"


def test_a_data_file_past_the_limit_does_not_seem_absent(modkit, write_mod):
    rules = "[path.read_text() for path in Path('rules').glob('*.txt') if path.is_file()]"
    modkit.load(write_mod("main.py", answering(rules), {"rules/deny.txt": "x" * (2 << 20)}))
    with modkit.expect_failure("rules/deny.txt.*Limits.file_bytes"):
        assert "deny" in modkit.call("Any")


def test_a_library_may_import_ssl_if_it_does_not_use_it(modkit, write_mod):
    files = {
        "vendor/eager.py": "import pydoc\nfrom ssl import SSLContext\nHINT = SSLContext | None",
        "vendor/careful.py": "try:\n    import ssl\nexcept ImportError:\n    ssl = None",
    }
    body = "return {'result': eager.SSLContext() if e['tool'] == 'Use' else careful.ssl}"
    modkit.load(write_mod("main.py", hook(body, "import eager, careful"), files))
    assert modkit.call("Any") == {"result": None}
    with modkit.expect_failure("ssl.SSLContext is not in a mod's sandbox"):
        modkit.call("Use")
