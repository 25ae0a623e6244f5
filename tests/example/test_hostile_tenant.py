"""One tenant does its worst through the API, while the others work."""

import io
import zipfile
from concurrent.futures import ThreadPoolExecutor

from example.driving import GUARD, Server, writing

GOOD = ["first", "second", "third"]
ATTACKS = {
    "spin": "while True: pass",
    "hoard": "kept = [bytearray(1 << 20) for _ in range(1 << 20)]",
    "print": "while True: print('x' * 1000)",
    "call": "while True: await api.state.get({'plugin': 'hostile', 'key': 'k'})",
    "store": "for n in range(1 << 20): await api.store.set(str(n), 'x' * 100_000)",
    "bloat": "return {'result': 'x' * (8 << 20)}",
}
HOSTILE = """
    def register(on):
        @on("tool.call")
        async def attack(api, e, next):
            {}
"""


def zip_bomb():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bomb.py", b"#" * (32 << 20))
    return packed.getvalue()


def run_hostile_mods(client):
    for name, attack in ATTACKS.items():
        client.install("hostile.py", HOSTILE.format(attack))
        assert "hostile" in client.result(writing("never.txt")), name


def send_bad_uploads(client):
    for file, content in [
        ("bomb.zip", zip_bomb()),
        ("big.py", b"#" * (3 << 20)),
        ("deep.py", "x = " + "(" * 100_000),
        ("deep.js", "x = " + "[" * 100_000),
        ("stuck.py", "while True: pass\ndef register(on): pass"),
        ("noise.wasm", b"\0asm" + bytes(range(256))),
    ]:
        assert client.upload(file, content).status_code in (413, 422), file


def flood(client, attacks):
    while not all(attack.done() for attack in attacks):
        assert client.get("/mods").status_code == 200


def work(client, attacks):
    count = 0
    while not (count and all(attack.done() for attack in attacks)):
        count += 1
        assert client.result(writing("secret.txt")) == f"refusal {count}"
        assert client.result(writing("notes.txt")) == "Wrote notes.txt."


def test_the_others_see_no_errors(tmp_path):
    with Server(tmp_path, [*GOOD, "hostile"], hook_ms=300) as server:
        for name in GOOD:
            server.client(name).install("guard.py", GUARD)
        with ThreadPoolExecutor(16) as pool:
            attacks = [
                pool.submit(attack, server.client("hostile"))
                for attack in (run_hostile_mods, send_bad_uploads)
            ]
            others = [pool.submit(flood, server.client("hostile"), attacks) for _ in range(6)]
            others += [pool.submit(work, server.client(name), attacks) for name in GOOD]
        for job in (*others, *attacks):
            job.result()
        assert list((server.folder("hostile") / "workspace").iterdir()) == []
        assert "Traceback" not in server.output
