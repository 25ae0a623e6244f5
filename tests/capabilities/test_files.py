import os

import pytest

from modhost import _confined
from modhost._capabilities.files import OPS
from modhost._errors import CallError
from modhost._grants import Grants
from modhost_abi.limits import Limits


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home-other").mkdir()
    (tmp_path / "home-other/secret").write_text("secret")
    return tmp_path / "home"


@pytest.fixture
def fs(home):
    def call(op, path, grants=None, **rest):
        e = {"path": f"{home}/{path}", **rest}
        return OPS[f"fs.{op}"](e, grants or Grants(fs_write=[home]), Limits(fs_bytes=400))

    return call


def code_of(call, *arguments, **keywords):
    with pytest.raises(CallError) as refusal:
        call(*arguments, **keywords)
    return refusal.value.code


def test_write_read_list_and_stat(fs, home):
    fs("write", "é x/a.txt", text="a much longer text")
    assert fs("write", "é x/a.txt", text="héllo\r\n") is None
    (home / "link").symlink_to("é x/a.txt")
    (home / "absolute").symlink_to(home / "é x")
    assert fs("read", "link") == fs("read", "absolute/a.txt") == "héllo\r\n"
    assert fs("read", "link", offset=1, length=2, **{"as": "bytes"}) == {"base64": "w6k="}
    listing = [(item["name"], item["kind"], item["isLink"]) for item in fs("list", "")]
    assert listing == [("absolute", "other", True), ("link", "other", True), ("é x", "dir", False)]
    facts = fs("stat", "link", resolve=True)
    assert facts.pop("mtimeMs") == pytest.approx((home / "link").stat().st_mtime * 1000)
    assert facts == {"kind": "file", "size": 8, "isLink": True, "realPath": f"{home}/é x/a.txt"}
    assert [fs("exists", path) for path in ("", "no/such", "link/x")] == [True, False, False]
    assert code_of(fs, "stat", "missing") == code_of(fs, "read", "missing") == "ENOENT"
    assert code_of(fs, "read", "é x") == "EISDIR"


@pytest.mark.parametrize("op", ["read", "write", "list", "exists", "stat"])
@pytest.mark.parametrize("path", ["../home-other/secret", "out/secret", "out/new/new", "dangling"])
def test_nothing_outside_the_folder_is_reached(fs, home, op, path):
    other = home.with_name("home-other")
    (home / "out").symlink_to(other)
    (home / "dangling").symlink_to(other / "new")
    with pytest.raises(CallError, match=r"Grants\(fs_") as refusal:
        fs(op, path, text="x")
    assert "home-other" not in str(refusal.value) or "home-other" in path
    assert {file.name: file.read_text() for file in other.iterdir()} == {"secret": "secret"}


@pytest.mark.parametrize("op", ["read", "write"])
@pytest.mark.parametrize("swapped", ["sub", "sub/secret"])
def test_a_link_swapped_in_after_the_check_is_not_followed(fs, home, monkeypatch, op, swapped):
    fs("write", "sub/secret", text="mine")
    check = _confined.resolve_within

    def check_then_swap(*arguments):
        real = check(*arguments)
        (home / swapped).rename(home / "moved")
        (home / swapped).symlink_to(home.parent / swapped.replace("sub", "home-other"))
        return real

    monkeypatch.setattr(_confined, "resolve_within", check_then_swap)
    assert code_of(fs, op, "sub/secret", text="x") in ("ENOTDIR", "ELOOP", "EINVAL")
    assert (home.parent / "home-other/secret").read_text() == "secret"


def test_reading_does_not_grant_writing(fs, home):
    assert code_of(fs, "write", "a", Grants(fs_read=[home]), text="") == "refused"
    assert fs("list", "", Grants(fs_read=[home])) == []


def test_fifos_loops_and_odd_names(fs, home):
    os.mkfifo(home / "pipe")
    (home / "loop").symlink_to("loop")
    (home / os.fsdecode(b"\xff")).touch()
    for path in ("pipe", "loop"):
        assert code_of(fs, "read", path) == code_of(fs, "write", path, text="") == "EINVAL"
    assert [item["name"] for item in fs("list", "")] == ["loop", "pipe", "\ufffd"]


def test_limits_lose_nothing(fs, home):
    fs("write", "a", text="x" * 400)
    assert code_of(fs, "write", "a", text="é" * 201) == "limit"
    assert fs("read", "a") == "x" * 400
    (home / "big").write_text("y" * 401)
    assert code_of(fs, "read", "big") == code_of(fs, "read", "big", length=2**50) == "limit"
    assert fs("read", "big", offset=399) == "yy"
    for name in "bcdef":
        (home / name).touch()
    assert code_of(fs, "list", "") == "limit"
    assert code_of(fs, "read", "a/" * 100_000) == "ENAMETOOLONG"


def test_bad_arguments(fs):
    assert code_of(fs, "read", "a\0") == "invalid"
    assert code_of(fs, "read", "a", offset=-1) == "invalid"
    assert code_of(fs, "write", "a", text=1) == "invalid"
    assert code_of(OPS["fs.read"], {"path": "a"}, Grants.everything(), Limits()) == "invalid"
