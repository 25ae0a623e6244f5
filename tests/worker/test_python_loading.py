"""What a Python mod can import, and what it starts with."""

import pytest

from worker.python_driver import hook_source


def test_imports(make):
    source = """
        import email.utils, helper, secrets, pkg.part
        from . import helper as same
        from ..shared import VALUE
        from modhost import Api, HooksError
        from modhost.types import ToolCall
        def register(on, options):
            @on("tool.call")
            def hook(api: Api, e: ToolCall, next):
                return [helper is same, VALUE, secrets.OWN, pkg.part.NAME, options["a"]]
    """
    files = {
        "hooks/helper.py": "\ufeffx = 1\r\n",
        "hooks/secrets.py": "OWN = True",
        "shared.py": "VALUE = 3",
        "vendor/pkg/__init__.py": "",
        "vendor/pkg/part.py": "from . import __name__ as NAME",
    }
    mod = make(source, files, "hooks/main.py", options={"a": 1})
    assert mod.scan().problems == []
    assert mod.load().start() == [["return", 2, [True, 3, True, "pkg", 1]]]


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("open('x', 'w')", "api.fs"),
        ("import pathlib; pathlib.Path('x').write_text('')", "api.fs"),
        ("import socket; socket.socket()", "api.http"),
        ("import time; time.sleep(1)", "asyncio.sleep"),
        ("import subprocess; subprocess.run(['x'])", "api.process"),
    ],
)
def test_what_a_sandbox_lacks_says_what_to_use(hook, code, remedy):
    [[_, _, name, message, where, *_]] = hook(code).start()
    assert (name, where) == ("PermissionError", "mod.py:5")
    assert remedy in message


@pytest.mark.parametrize(
    ("entry", "folder", "place"),
    [
        ("hooks/main.py", "hooks/vendor", "os.path.dirname(__file__) + '/vendor'"),
        ("hooks/main.py", "lib", "os.path.join(os.path.dirname(__file__), '..', 'lib')"),
        ("hooks/main.py", "lib", "os.path.abspath(os.path.dirname(__file__) + '/../lib')"),
        ("hooks/main.py", "lib", "str(pathlib.Path(__file__).resolve().parents[1] / 'lib')"),
        ("main.py", "lib", "os.path.dirname(__file__) + '/lib'"),
    ],
)
def test_a_folder_of_the_mod_can_be_put_on_the_path(make, entry, folder, place):
    head = f"import os, pathlib, sys\nsys.path.insert(0, {place})\nfrom pkg.part import X\n"
    files = {f"{folder}/pkg/part.py": "from six import X", f"{folder}/six.py": "X = 6"}
    mod = make(hook_source("return [X]", head=head), files, entry)
    assert mod.load().start() == [["return", 2, [6]]]


def test_a_missing_package_says_where_to_put_it(hook):
    [[_, _, name, message, *_]] = hook("import six").start()
    assert name == "ModuleNotFoundError"
    assert "--target MOD/vendor" in message


def test_instances_have_their_own_randomness_and_the_real_date(hook):
    body = "import random, datetime\nreturn [random.random(), datetime.date.today().year]"
    first, second = (hook(body).start()[0][2] for _ in range(2))
    assert first[0] != second[0]
    assert first[1] > 2020


def test_a_large_file_loads_within_the_default_memory(make):
    filler = "".join(
        f'def f{n}(a, b):\n    """\nnot code\n"""\n' + "    a = b.get('key', [a, 2])\n" * 12
        for n in range(1_400)
    )
    helper = "class Log:\n    async def write(self, api):\n        api.ui.log(1 / 0)\n"
    source = filler + helper + hook_source("await Log().write(api)")
    mod = make(source)
    found = mod.scan()
    assert (found.problems, found.calls) == ([], ["ui.log"])
    assert mod.load().start()[0][4] == f"mod.py:{(filler + helper).count(chr(10))}"
