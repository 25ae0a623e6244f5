import pytest

from modhost._base.grants import Grants, remedy

GRANTED = ["store.get", "ui.ask", "clock.sleep", "tool.register", "command.list", "session.cwd"]
NOT_GRANTED = [
    *("fs.read", "fs.write", "http.fetch", "process.spawn", "env.get", "tool.call"),
    *("model.complete", "prompt.submit", "session.messages", "command.run", "storefront.buy"),
]


def test_defaults():
    assert all(map(Grants().allows_call, GRANTED))
    assert not any(map(Grants().allows_call, NOT_GRANTED))
    assert not any(map(Grants(defaults=False).allows_call, GRANTED))
    assert all(map(Grants.everything().allows_call, GRANTED + NOT_GRANTED))


@pytest.mark.parametrize("call", NOT_GRANTED)
def test_the_remedy_grants_the_call(call):
    assert eval(remedy(call)).allows_call(call)


def test_names_nouns_and_scopes():
    for entry in ("shop", "shop.*", "shop.price"):
        assert Grants(calls=[entry]).allows_call("shop.price")
        assert not Grants(calls=[entry]).allows_call("shopping.price")
    assert not Grants(calls=["*"]).allows_call("fs.read")
    assert Grants(fs_write=["/x"]).allows_call("fs.stat")
    assert not Grants(fs_read=["/x"]).allows_call("fs.write")
    grants = Grants(env=["A", "APP_*"], tools=["Read"])
    assert [grants.allows_env(name) for name in ("A", "AB", "APP_X")] == [True, False, True]
    assert grants.allows_tool("Read") and not grants.allows_tool("ReadAll")


def test_events():
    assert Grants().allows_event("tool.call", False)
    assert not Grants().allows_event("prompt.compose", True)
    assert eval(remedy("prompt.compose", event=True)).allows_event("prompt.compose", True)
    assert not Grants(events=["*"], only_events=["tool.*"]).allows_event("prompt.compose", True)
    assert not Grants(only_events=[]).allows_event("tool.call", False)


def test_hosts():
    grants = Grants(http=["API.example.com", "*.cdn.test", "local.test:8080", "::1"])
    for host, port in [("api.example.com.", 1), ("a.b.cdn.test", 1), ("local.test", 8080)]:
        assert grants.allows_host(host, port)
    for host in ("example.com", "cdn.test", "evilcdn.test", "local.test", "x.api.example.com"):
        assert not grants.allows_host(host, 80)
    assert grants.allows_host("0:0::1", 80, exactly=True)
    assert not grants.allows_host("a.cdn.test", 80, exactly=True)


@pytest.mark.parametrize(
    "fields",
    [
        {"http": "example.com"},
        {"http": ["https://example.com"]},
        {"http": ["*example.com"]},
        {"fs_read": [""]},
        {"calls": [1]},
        {"process": ["./tool"]},
        {"only_events": ["!tool.call"]},
        {"intercept": "false"},
    ],
)
def test_mistakes_name_the_field(fields):
    with pytest.raises((TypeError, ValueError), match=f"Grants.{next(iter(fields))}"):
        Grants(**fields)


def test_toml_as_windows_saves_it(tmp_path):
    file = tmp_path / "grants.toml"
    file.write_bytes('\ufefffs_read = ["données"]\r\nprocess = ["git", "bin/x"]\r\n'.encode())
    wanted = Grants(fs_read=[tmp_path / "données"], process=["git", tmp_path / "bin/x"])
    assert Grants.from_toml(file) == wanted
    assert hash(Grants.from_toml(file)) == hash(wanted)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"fs-read = []", "did you mean 'fs_read'"),
        (b'fs_read = "data"', "must be a list"),
        (b"loosen = 1", "true or false"),
        (b"\nhttp = [,]", "line 2"),
        ("http = []".encode("utf-16"), "UTF-8"),
    ],
)
def test_toml_mistakes(tmp_path, text, message):
    (tmp_path / "grants.toml").write_bytes(text)
    with pytest.raises(ValueError, match=f"grants.toml.*{message}"):
        Grants.from_toml(tmp_path / "grants.toml")
