"""Sensitive options stay out of what is logged, and the embedder's errors out of mods."""

import pytest
from structlog.testing import capture_logs

from modhost import CallError, Grants, LoadError, Trace
from support.probes import Rejected, hooks_source, write_folder

pytestmark = pytest.mark.anyio

SECRET = "sk-4f9é\"x'y/z \\Qw8Zr7Tn6"
TOKEN = {"token": {"type": "string", "title": "Token", "description": "It", "sensitive": True}}
SPILL = """
import json, urllib.parse
token = options["token"]
spilt = [token, repr(token), json.dumps(token), urllib.parse.quote(token), token.encode()]

@on("tool.call")
async def spill(api, e, next):
    print(*spilt, token[:14], "end")
    print("." * 4089 + token)
    api.ui.log("." * 9993 + token)
    api.ui.toast(token)
    await api.ui.notify("hello", title="." * 193 + token)
    try:
        await api.shop.pay({"token": token})
    except Exception:
        raise ValueError(spilt)
"""


def leaks(text):
    return [part for part in ("sk-4f9", "Qw8Zr7Tn6") if part in text]


@pytest.mark.parametrize("listening", [True, False])
async def test_a_sensitive_option_is_hidden_however_it_is_spelt(
    open_session, write, notices, listening
):
    def pay(caller, e):
        raise ValueError(f"bad token in {e}")

    session = open_session(
        provide={"shop.pay": pay}, on_notice=notices.append if listening else None
    )
    folder = write_folder(write, "leaky", {"main.py": hooks_source(SPILL)}, userConfig=TOKEN)
    await session.load(folder, options={"token": SECRET}, grants=Grants(calls=["shop.pay"]))
    with capture_logs() as logs:
        result = await session.dispatch("tool.call", {"tool": "T"}, print, trace=(trace := Trace()))
    assert {"call failed", "hook failed"} <= {line["event"] for line in logs}
    assert len(notices) == (6 if listening else 0)
    for shown in (logs, result, trace):
        assert "[sensitive]" in repr(shown)
    assert leaks(repr([logs, notices, result, trace])) == []


async def test_a_load_error_hides_it_too(session, write):
    source = hooks_source('raise ValueError({"token": options["token"]})')
    folder = write_folder(write, "leaky", {"main.py": source}, userConfig=TOKEN)
    with pytest.raises(LoadError, match="sensitive") as error:
        await session.load(folder, options={"token": SECRET})
    assert leaks(str(error.value)) == []


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_mod_learns_nothing_of_the_embedders_exceptions(open_session, probe, blocking):
    def fail(*arguments):
        raise CallError("sold out", "stock") if "public" in str(arguments) else OSError(SECRET)

    async def fail_later(*arguments):
        fail(*arguments)

    failing = fail if blocking else fail_later
    cores = dict.fromkeys(("tool.call", "session.turns"), failing)
    session = open_session(provide={"shop.pay": failing}, cores=cores, ask=failing)
    calls = {"shop.pay": {}, "session.turns": {}, "tool.call": {"tool": "T"}, "ui.ask": "Well?"}
    loaded = await probe(session, *calls, grants=Grants(calls=["shop"], tools=["T"]))
    for call, argument in calls.items():
        with pytest.raises(Rejected, match=r"the host could not complete it$") as rejection:
            await loaded(call, argument)
        assert (rejection.value.code, leaks(str(rejection.value))) == ("internal", [])
    with pytest.raises(Rejected, match=r"^probe: \$\.shop\.pay: sold out$") as rejection:
        await loaded("shop.pay", {"kind": "public"})
    assert rejection.value.code == "stock"


async def test_a_mod_learns_nothing_of_a_native_mods_exceptions(session, probe, mod):
    def pay(e):
        raise CallError("sold out") if e else OSError(SECRET)

    def shop(on):
        @on("engine.create")
        async def create(api, e, next):
            return {**await next(e), "shop": {"pay": pay}}

        on("command.run", lambda api, e, next: pay({}))

    hooks = """
    @on("command.run")
    async def look(api, e, next):
        await next(e)
        return {"text": repr(next.trace)}
    """
    await mod(session, "reader", hooks)
    await session.load(shop, on_failure="skip")
    loaded = await probe(session, "shop.pay", grants=Grants(calls=["shop"]))
    with capture_logs() as logs, pytest.raises(Rejected, match=r"could not complete it$"):
        await loaded("shop.pay", {})
    assert leaks(repr(logs))
    with pytest.raises(Rejected, match=r"sold out$"):
        await loaded("shop.pay", {"item": 1})
    answer = await session.dispatch("command.run", {"command": "go"}, trace=(trace := Trace()))
    assert "skipped" in answer["text"]
    assert (leaks(answer["text"]), bool(leaks(repr(trace)))) == ([], True)
