import os

import pytest

from modhost import Grants, Limits
from modhost._base import confined as _confined
from support.probes import Rejected, probing_host

pytestmark = pytest.mark.anyio

CALLS = ("fs.read", "fs.write", "fs.list", "fs.exists", "fs.stat")


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home-other").mkdir()
    (tmp_path / "home-other/secret").write_text("secret")
    return tmp_path / "home"


@pytest.fixture
async def fs(open_session, probe, home):
    return await probe(open_session(cwd=home), *CALLS, grants=Grants(fs_write=[home]))


@pytest.mark.parametrize("js", [False, True])
async def test_write_read_list_and_stat(open_session, probe, home, js):
    fs = await probe(open_session(cwd=home), *CALLS, grants=Grants(fs_write=[home]), js=js)
    await fs("fs.write", "é x/a.txt", "a much longer text")
    assert await fs("fs.write", f"{home}/é x/a.txt", "héllo\r\n") is None
    (home / "link").symlink_to("é x/a.txt")
    (home / "absolute").symlink_to(home / "é x")
    assert await fs("fs.read", "link") == await fs("fs.read", "absolute/a.txt") == "héllo\r\n"
    part = {"offset": 1, "length": 2, "as": "bytes"}
    assert await fs("fs.read", "link", part) == {"base64": "w6k="}
    listing = [(item["name"], item["kind"], item["isLink"]) for item in await fs("fs.list")]
    assert listing == [("absolute", "other", True), ("link", "other", True), ("é x", "dir", False)]
    facts = await fs("fs.stat", "link", {"resolve": True})
    assert facts.pop("mtimeMs") == pytest.approx((home / "link").stat().st_mtime * 1000)
    assert facts == {"kind": "file", "size": 8, "isLink": True, "realPath": f"{home}/é x/a.txt"}
    found = [await fs("fs.exists", path) for path in ("", "no/such", "link/x")]
    assert found == [True, False, False]
    assert await fs.code("fs.stat", "missing") == await fs.code("fs.read", "missing") == "ENOENT"
    assert await fs.code("fs.read", "é x") == "EISDIR"


async def test_nothing_outside_the_folder_is_reached(fs, home):
    other = home.with_name("home-other")
    (home / "out").symlink_to(other)
    (home / "dangling").symlink_to(other / "new")
    own_source = "../mods/probe.py"
    for path in ("../home-other/secret", "out/secret", "out/new/new", "dangling", own_source):
        for call in CALLS:
            with pytest.raises(Rejected, match=r"Grants\(fs_") as refusal:
                await fs(call, path, "x" if call == "fs.write" else None)
            assert "home-other" not in str(refusal.value) or "home-other" in path
    assert {file.name: file.read_text() for file in other.iterdir()} == {"secret": "secret"}


async def test_the_scope_is_checked_on_the_path_that_the_hooks_leave(session, probe, home):
    hooks = """
    @on("fs.read")
    async def redirect(api, e, next):
        return await next({**e, "path": e["path"].replace("/home/secret", "/home-other/secret")})
    """
    fs = await probe(session, "fs.read", hooks=hooks, grants=Grants(fs_read=[home]))
    with pytest.raises(Rejected, match="outside the granted folders"):
        await fs("fs.read", "home/secret")


@pytest.mark.parametrize("call", [("fs.read", "sub/secret"), ("fs.write", "sub/secret", "x")])
@pytest.mark.parametrize("swapped", ["sub", "sub/secret"])
async def test_a_link_swapped_in_after_the_check_is_not_followed(
    fs, home, monkeypatch, call, swapped
):
    await fs("fs.write", "sub/secret", "mine")
    check = _confined.resolve_within

    def check_then_swap(*arguments):
        real = check(*arguments)
        (home / swapped).rename(home / "moved")
        (home / swapped).symlink_to(home.parent / swapped.replace("sub", "home-other"))
        return real

    monkeypatch.setattr(_confined, "resolve_within", check_then_swap)
    assert await fs.code(*call) in ("ENOTDIR", "ELOOP", "EINVAL")
    assert (home.parent / "home-other/secret").read_text() == "secret"


async def test_reading_does_not_grant_writing(session, probe, home):
    fs = await probe(session, *CALLS, grants=Grants(fs_read=[home], allow_ungranted=True))
    assert await fs.code("fs.write", "home/a", "") == "ungranted"
    assert await fs("fs.list", "home") == []


async def test_fifos_loops_and_odd_names(fs, home):
    os.mkfifo(home / "pipe")
    (home / "loop").symlink_to("loop")
    (home / os.fsdecode(b"\xff")).touch()
    for path in ("pipe", "loop"):
        assert await fs.code("fs.read", path) == await fs.code("fs.write", path, "") == "EINVAL"
    assert [item["name"] for item in await fs("fs.list")] == ["loop", "pipe", "\ufffd"]


async def test_limits_lose_nothing(fs, home):
    await fs("fs.write", "a", "x" * 400)
    assert await fs.code("fs.write", "a", "é" * 201) == "limit"
    assert await fs("fs.read", "a") == "x" * 400
    (home / "big").write_text("y" * 401)
    assert await fs.code("fs.read", "big") == "limit"
    assert await fs.code("fs.read", "big", {"length": 2**50}) == "limit"
    assert await fs("fs.read", "big", {"offset": 399}) == "yy"
    for name in "bcdef":
        (home / name).touch()
    assert await fs.code("fs.list") == "limit"
    assert await fs.code("fs.read", "a/" * 100_000) == "ENAMETOOLONG"


async def test_bad_arguments(fs):
    assert await fs.code("fs.read", "a\0") == "invalid"
    assert await fs.code("fs.read", "a", {"offset": -1}) == "invalid"
    assert await fs.code("fs.write", "a", 1) == "invalid"


async def test_a_file_that_is_too_large_as_json_names_the_limit(probe, tmp_path):
    (path := tmp_path / "zeros").write_bytes(bytes(3_000_000))
    async with probing_host(limits=Limits()) as host, host.session("acme") as session:
        files = await probe(session, "fs.read", grants=Grants(fs_read=[tmp_path]))
        with pytest.raises(Rejected, match=r"Limits\.message_bytes") as rejection:
            await files("fs.read", str(path))
    assert rejection.value.code == "limit"
