import grp
import os
import pwd
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from modhost_worker.wasm.cache import CacheError, cached

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
NOBODY = 65534


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "my caché [1]" / "modhost"
    monkeypatch.setenv("MODHOST_CACHE", str(folder))
    return folder


def get(content=b"code" * 100, key=(b"a", b"b")):
    return cached("runtime", key, lambda path: path.write_bytes(content), announce="Building.")


def test_an_entry_is_built_once_for_each_key(folder, capsys):
    assert get(b"one").read_bytes() == get(b"two").read_bytes() == b"one"
    assert capsys.readouterr().err == "Building.\n"
    assert get(b"three", key=[b"ab"]).read_bytes() == b"three"


@pytest.mark.parametrize("damage", [b"", b"code" * 99, b"code" * 99 + b"cods"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    get().write_bytes(damage)
    assert get().read_bytes() == b"code" * 100


def test_a_build_removes_only_long_unused_entries_of_its_own_runtime(folder):
    stale, read_lately, recent = (get(key=[key]) for key in (b"1", b"2", b"3"))
    other = cached("runtime-glue", [], lambda path: path.write_bytes(b"glue"))
    os.utime(stale, (0, 0))
    os.utime(other, (0, 0))
    os.utime(read_lately, (time.time(), 0))
    get()
    assert [path.exists() for path in (stale, read_lately, recent, other)] == [False, *[True] * 3]


def test_a_failed_build_leaves_no_entry(folder):
    def build(path):
        path.write_bytes(b"half")
        raise RuntimeError

    with pytest.raises(RuntimeError):
        cached("runtime", [b"a", b"b"], build)
    assert [path.suffix for path in folder.iterdir()] in ([], [".lock"])
    assert get(b"whole").read_bytes() == b"whole"


def test_processes_that_start_at_once_share_one_build(folder):
    script = """
import os, time
from modhost_worker.wasm.cache import cached
def build(path):
    time.sleep(0.3)
    path.write_text(str(os.getpid()))
print(cached("runtime", [], build).read_text())
"""
    command = [sys.executable, "-c", script]
    children = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    [builder] = {int(child.communicate()[0]) for child in children}
    assert builder in {child.pid for child in children}


def test_only_the_owner_can_write_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        get()
    finally:
        os.umask(umask)
    assert not any(p.stat().st_mode & 0o022 for p in (folder.parent, folder, *folder.iterdir()))


@pytest.mark.parametrize(
    ("part", "mode"), [("entry", 0o666), ("folder", 0o777), ("folder", 0o1777), ("above", 0o777)]
)
def test_a_cache_that_others_can_write_is_refused(folder, part, mode):
    {"entry": get(), "folder": folder, "above": folder.parent}[part].chmod(mode)
    with pytest.raises(CacheError, match="other users can write"):
        get()


@pytest.fixture
def members(folder, monkeypatch):
    """Makes the cache as umask 002 would, in a group named for the user, with these members."""
    for path in (get(), folder, folder.parent):
        path.chmod(path.stat().st_mode | 0o020)
        os.chown(path, -1, os.getegid() or NOBODY)
    name, members = pwd.getpwuid(os.geteuid()).pw_name, []
    monkeypatch.setattr(grp, "getgrgid", lambda gid: grp.struct_group((name, "x", gid, members)))
    return members


def test_a_group_may_write_only_if_it_is_the_users_alone(folder, members):
    assert get().parent == folder
    members.append("colleague")
    with pytest.raises(CacheError, match="other users can write"):
        get()


def test_a_writer_named_by_an_access_list_is_noticed(folder, members):
    owner, user, group, mask, others = 1, 2, 4, 16, 32
    rights = {owner: 7, user: 7, group: 5, mask: 7, others: 5}
    entries = b"".join(struct.pack("<HHI", *entry, NOBODY) for entry in rights.items())
    try:
        os.setxattr(folder, "system.posix_acl_access", struct.pack("<I", 2) + entries)
    except OSError:
        pytest.skip("this file system has no access lists")
    with pytest.raises(CacheError, match="other users can write"):
        get()


@as_root
def test_the_group_of_root_may_not_write(folder):
    get().parent.chmod(0o775)
    with pytest.raises(CacheError, match="other users can write"):
        get()


def test_a_folder_inside_a_sticky_one_is_fine(folder):
    folder.parent.mkdir()
    folder.parent.chmod(0o1777)
    assert get().parent == folder


@as_root
def test_a_cache_of_another_user_is_refused(folder):
    os.chown(get().parent, NOBODY, NOBODY)
    with pytest.raises(CacheError, match="belongs to another user"):
        get()


@as_root
def test_a_read_only_cache_that_root_prepared_serves_another_user(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        monkeypatch.setenv("MODHOST_CACHE", name)
        entry = get()
        entry.chmod(0o444)
        Path(name).chmod(0o555)
        os.seteuid(NOBODY)
        try:
            assert get(b"rebuilt") == entry
            with pytest.raises(CacheError, match="modhost prepare"):
                get(key=[b"missing"])
        finally:
            os.seteuid(0)
