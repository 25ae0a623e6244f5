import pytest


def read(modkit, result):
    modkit.load()
    modkit.stub("tool.call", {"result": result})
    return modkit.call("Read")["result"]


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ("id {} in use", "AKIA" + "A" * 16),
        ("({})", "ghp_" + "a" * 36),
        ('"keys:\\n{}"', "ghp_" + "a" * 36),
        ("jwt {}", "eyJ" + "a" * 20 + "." + "b" * 20 + ".sig"),
        ("Authorization: Bearer {}", "a" * 24),
        ("postgres://shop:{}@db/shop", "hunter2"),
        ("DB_PASSWORD={}\nDEBUG=1", "hunter2"),
        ('{{"apiKey": "{}", "page": 1}}', 'two \\" words'),
        ("a\n{}\nb", "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----"),
        ("cut off: {}", "-----BEGIN PRIVATE KEY-----\nabc"),
    ],
)
def test_only_the_secret_is_hidden(modkit, form, secret):
    assert read(modkit, form.format(secret)) == form.format("[redacted]")


def test_nested_results_are_searched(modkit):
    result = {"rows": [{"user": "ada", "password": "x", "logins": 3}, ["TOKEN=y", None]]}
    assert read(modkit, result) == {
        "rows": [{"user": "ada", "password": "[redacted]", "logins": 3}, ["TOKEN=[redacted]", None]]
    }


def test_ordinary_text_is_untouched(modkit):
    text = "The token count is 12. See https://example.com:8080/a@b; if token == other: pass"
    assert read(modkit, text) == text


@pytest.mark.parametrize("piece", ["eyJ-", "://a:", "-----BEGIN ", "token ", "bearer "])
def test_near_misses_fit_the_budget(modkit, piece):
    text = piece * (200_000 // len(piece))
    assert read(modkit, text) == text


def test_binary_content_is_untouched(modkit):
    data = "Qk3/AIza" + "m7Rt" * 9 + "+w0A"
    files = [
        {"type": "image", "mimeType": "image/png", "data": data},
        {"resource": {"uri": "file:///a.pdf", "blob": data}},
        f"![chart](data:image/png;base64,{data})",
        data * 10,
    ]
    note = {"mimeType": "application/json", "data": "key " + data}
    hidden = note | {"data": "key Qk3/[redacted]+w0A"}
    assert read(modkit, [*files, note, data]) == [*files, hidden, "Qk3/[redacted]+w0A"]


@pytest.mark.parametrize("size", [1, 7, 500])
def test_a_secret_split_across_chunks_is_hidden(modkit, size):
    pem = "-----BEGIN PRIVATE KEY-----\n" + "abc def\n" * 40 + "-----END PRIVATE KEY-----"
    form = "Some words first. " * 10 + "Use {} or\n{}\n" + "and then some more. " * 10
    text = form.format("eyJ" + "a" * 200 + "." + "b" * 200 + ".sig", pem)
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    modkit.load()
    chunks = [{"kind": "text", "index": 0, "text": piece} for piece in pieces]
    modkit.stub("turn.step", {"answer": text}, chunks=chunks)
    shown, _ = modkit.stream("turn.step", {"model": "any"})
    assert "".join(chunk["text"] for chunk in shown) == form.format("[redacted]", "[redacted]")
    assert len(shown) > 1
