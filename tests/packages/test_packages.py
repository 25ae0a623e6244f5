import json
import os
import random
import stat
import unicodedata
import zipfile
from contextlib import suppress

import pytest

from modhost._base.errors import LoadError
from modhost._packages import NotAMod, check_name, inline_package, read_package
from modhost_abi.limits import Limits
from modhost_abi.wire.scan import Source

LIMITS = Limits(file_bytes=2_000, source_bytes=5_000, zip_bytes=50_000, package_files=20)
MANIFEST, HOOKS = ".claude-plugin/plugin.json", "hooks/hooks.json"


def plugin(entry="./register.ts", **manifest):
    manifest = {"name": "m", "version": "1", "description": "d", "author": {"name": "a"}} | manifest
    return {
        MANIFEST: json.dumps(manifest, indent=1),
        HOOKS: json.dumps({"modules": [entry]}, indent=1),
        "hooks/register.ts": "export function register() {}",
        "lib/café.js": "export const a = 1",
    }


def option(**fields):
    return {"type": "string", "title": "t", "description": "d"} | fields


@pytest.fixture
def folder(tmp_path):
    def make(files, name="mod é"):
        for path, content in files.items():
            file = tmp_path / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return make


@pytest.fixture
def pack(tmp_path):
    def make(files, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(tmp_path / "mod.zip", "w", method) as archive:
            for path, content in files.items():
                archive.writestr(path, content)
        return tmp_path / "mod.zip"

    return make


def read(path):
    return read_package(path, LIMITS)


def test_a_folder(folder):
    files = plugin(
        dependencies=["a", "b@market", {"name": "c", "version": "^1"}],
        modhost={"guard": True},
        types="./index.d.ts",
        hooks=[{"any": "shape"}],
    )
    root = folder(files | {"index.d.ts": "type A = 1", "x.py": "", "node_modules/x/x.js": ""})
    package = read(root)
    assert (package.name, package.version, package.root) == ("m", "1", str(root))
    assert (package.source.language, package.source.entry) == ("javascript", "hooks/register.ts")
    assert set(package.source.files) == {*files, "index.d.ts", "x.py"}
    assert (package.dependencies, package.manifest.modhost.guard) == (("a", "b", "c"), True)
    assert (package.types, package.warnings) == ("type A = 1", [])


def test_a_key_that_the_host_does_not_use_may_hold_anything(folder):
    manifest = '{"name": "m", "author": %s}' % ("[" * 1020 + "]" * 1020)
    assert read_package(folder(plugin() | {MANIFEST: manifest}), Limits()).name == "m"


def test_warnings(folder):
    warnings = read(folder(plugin() | {MANIFEST: '{"name": "m", "colour": 1}'})).warnings
    for word, warning in zip(["colour", "version", "description", "author"], warnings, strict=True):
        assert word in warning


def test_the_digest_follows_content_alone(folder):
    digest = read(folder(plugin())).digest
    windows = {path: "\ufeff" + text for path, text in plugin().items()}
    assert read(folder(windows, "elsewhere")).digest == digest
    assert read(folder(plugin() | {"lib/café.js": "export const a = 2"})).digest != digest
    assert read(folder(plugin(version="2"))).digest != digest


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.js": ""}, "plugin.json: there is no such file"),
        (plugin() | {MANIFEST: '{\n"name": "m",}'}, r"plugin.json: line 2, column \d+"),
        (plugin() | {MANIFEST: '{"name": "m"}'.encode("utf-16")}, "UTF-8"),
        (plugin() | {MANIFEST: "{}"}, "name"),
        (plugin() | {HOOKS: '{"modules": ["a.js", "b.js"]}'}, "one path"),
        (plugin() | {"hooks/register.ts": "x" * 2_001}, "file_bytes"),
        (plugin() | {f"{n}.js": "" for n in range(20)}, "package_files"),
        (plugin() | {f"{n}.png": "" for n in range(400)}, "package_files"),
        (plugin("./gone\x1b.js"), r"gone\\x1b.js: there is no such file"),
        (plugin("../../x.js"), "inside the mod's folder"),
        (plugin("./hooks.json"), "must end in"),
        (plugin(types="/x.d.ts"), "inside the mod's folder"),
        (plugin(name="a b"), "holds ' '"),
        (plugin(homepage="example.com"), "URL"),
        (plugin(modhost={"gaurd": True}), "gaurd"),
        (plugin(userConfig={"key": option(type="int")}), "key.*one of string, number"),
        (plugin(userConfig={"a-b": option()}), "a-b"),
        (plugin(userConfig={"key": option(colour=1)}), "key.*colour"),
        (plugin(userConfig={"key": option(options=["a"], default="b")}), "key.*default"),
        (plugin(userConfig={"k": option(options=["a"], required=True, sensitive=True)}), "sensit"),
    ],
)
def test_a_bad_folder_is_named_with_its_cause(folder, files, message):
    with pytest.raises(LoadError, match=f"mod é.*{message}"):
        read(folder(files))


def test_a_plugin_without_modules_is_no_mod(folder):
    with pytest.raises(NotAMod):
        read(folder(plugin() | {HOOKS: '{"hooks": {}}'}))


def test_files_past_the_limits_are_left_out(folder):
    extra = {"dist/big.js": "x" * 2_001, "hooks/near.js": "x" * 2_000, "bad.js": b"\xff"}
    package = read(folder(plugin() | extra | {f"far/{n}.js": "x" * 1_900 for n in range(2)}))
    assert set(package.source.left_out) == {"dist/big.js", "far/1.js", "bad.js"}
    code = (text for path, text in package.source.files.items() if not path.endswith(".json"))
    assert sum(map(len, code)) <= LIMITS.source_bytes


def test_links_stay_inside_and_fifos_are_not_opened(folder):
    root, outside = folder(plugin()), folder({"secret.js": "secret"}, "outside")
    (root / "out.js").symlink_to(outside / "secret.js")
    (root / "out").symlink_to(outside)
    (root / "in.js").symlink_to("lib/café.js")
    (root / "lib/loop").symlink_to("..")
    os.mkfifo(root / "pipe.js")
    assert set(read(root).source.files) == {*plugin(), "in.js"}
    for entry, message in [("../out.js", "links out"), ("../pipe.js", "regular")]:
        with pytest.raises(LoadError, match=message):
            read(folder(plugin(entry)))


@pytest.mark.parametrize(
    "data", ["\ufeffa = 'é'".encode(), "# coding: latin-1\r\na = 'é'".encode("latin-1")]
)
def test_a_single_python_file(folder, data):
    root = folder({"my guard.py": data, "neighbour.py": ""})
    package = read(root / "my guard.py")
    assert (package.name, package.root, package.warnings) == ("my-guard", str(root), [])
    [text] = [content.decode() for content in package.source.files.values()]
    assert text.splitlines()[-1] == "a = 'é'"


@pytest.mark.parametrize("data", [b"\n\n\xff", b"# coding: zlib\n", b"# coding: punycode\n"])
def test_python_that_is_not_text(folder, data):
    with pytest.raises(LoadError, match="UTF-8"):
        read(folder({"a.py": data}) / "a.py")


def test_wasm_has_a_limit_of_its_own(folder, pack):
    binary = b"\0asm" + b"\xff" * 9_000
    root = folder(plugin("../a.wasm") | {"a.wasm": binary, "b.wasm": b""})
    for path in (root, root / "a.wasm", pack({"x/a.wasm": binary, "__MACOSX/x/._a.wasm": ""})):
        assert read(path).source == Source("wasm", "a.wasm", {"a.wasm": binary})


def test_zips_from_finder_and_explorer_equal_the_folder(folder, pack):
    digest = read(folder(plugin())).digest
    explorer = {f"my mod/{path}".replace("/", "\\"): text for path, text in plugin().items()}
    assert read(pack(explorer)).digest == digest
    finder = {f"m/{path}".replace("é", "e##"): text for path, text in plugin().items()}
    archive = pack(
        finder | {"m/": "", "m/Icon\r": "", ".DS_Store": "", "__MACOSX/m/hooks/._register.ts": "x"}
    )
    unflagged = unicodedata.normalize("NFD", "café").encode()
    archive.write_bytes(archive.read_bytes().replace(b"cafe##", unflagged))
    assert read(archive).digest == digest
    assert read(archive.rename(archive.with_name("upload"))).digest == digest


def link_entry():
    entry = zipfile.ZipInfo("link.js")
    entry.external_attr = stat.S_IFLNK << 16
    return entry


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"../x.js": ""}, "plain path"),
        ({"a\\..\\..\\x.js": ""}, "plain path"),
        ({"/x.js": ""}, "plain path"),
        ({"a/" * 600: ""}, "plain path"),
        ({"a\nb.js": ""}, "plain path"),
        ({"./hooks/register.ts": ""}, "twice"),
        ({link_entry(): "elsewhere"}, "symbolic link"),
        ({"bomb": "0" * 5_000_000}, "zip_bytes"),
        ({str(n): "" for n in range(20)}, "package_files"),
    ],
)
def test_bad_zips(pack, extra, message):
    with pytest.raises(LoadError, match=message):
        read(pack(plugin() | extra))


def test_zips_that_cannot_be_read(pack):
    with pytest.raises(LoadError, match="Deflate"):
        read(pack(plugin(), zipfile.ZIP_BZIP2))
    with pytest.raises(LoadError, match="several mods"):
        read(pack({f"{top}/{path}": text for top in "ab" for path, text in plugin().items()}))
    archive = pack({"a.py": "#" * 40_000})
    intact = archive.read_bytes()
    index = intact.index(b"PK\x01\x02")
    for offset, patch, message in [(8, b"\1", "encrypted"), (24, b"\1\0\0\0", "damaged")]:
        at = index + offset
        archive.write_bytes(intact[:at] + patch + intact[at + len(patch) :])
        with pytest.raises(LoadError, match=message):
            read(archive)


def test_a_damaged_zip_is_refused_or_gives_only_intact_files(pack):
    archive = pack(plugin())
    intact, files = archive.read_bytes(), read(archive).source.files
    chance = random.Random(0)
    for _ in range(500):
        data = bytearray(intact)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        archive.write_bytes(data)
        with suppress(LoadError):
            assert read(archive).source.files.items() <= files.items()


@pytest.fixture
def tunable(folder):
    declared = {
        "mode": option(options=["warn", "block"], default="warn"),
        "limit": option(type="number", min=1, max=10),
        "loud": option(type="boolean", default=False),
        "token": option(required=True, sensitive=True, multiple=True),
    }
    return read(folder(plugin(userConfig=declared)))


def test_options_are_settled(tunable):
    options = tunable.options({"mode": "explode", "token": ["ab", "abc"], "extra": {"a": 1}})
    assert options == {
        "mode": "warn",
        "limit": "",
        "loud": False,
        "token": ["ab", "abc"],
        "extra": {"a": 1},
    }
    assert tunable.secrets(options) == {2: {"ab"}, 3: {"abc"}}


@pytest.mark.parametrize(
    "given",
    [
        *({"limit": limit} for limit in (0, 11, True, "3", float("nan"))),
        *({"token": token} for token in (None, "", [], ["hunter2", 1])),
        {"loud": 0},
    ],
)
def test_options_that_do_not_fit(tunable, given):
    with pytest.raises(LoadError) as failure:
        tunable.options({"token": ["hunter2"]} | given)
    start = "m: hooks module did not load: options do not fit plugin.json userConfig: "
    assert str(failure.value).startswith(start)
    assert str(failure.value).endswith(f"(option {next(iter(given))})")
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize("name", ["", "a@b", "a:b", "a/b", "a\\b", "a\n", "a\u202e", "core"])
def test_bad_names(name):
    with pytest.raises(LoadError):
        check_name(name)
    with pytest.raises(LoadError):
        inline_package(name, Source("python", "a.py", {"a.py": b""}))
