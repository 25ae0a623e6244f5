"""Ways in which an event might get past a guard without any of its hooks failing on it."""

import enum
import os
import uuid

import anyio
import pytest

from modhost import CallError, Grants, HookFailed, Host, InvalidValue, Limits, LoadError
from modhost.chaos import kill_worker
from support.faults import PASSED, Core, call, failure_of, hook

pytestmark = pytest.mark.anyio

LATE = {
    "late.py": """
        def register(on):
            @on("session.start")
            async def start(api, e, next):
                if banned := await api.policy.banned({}):
                    @on("tool.call", {"tool": "Bash"})
                    async def guard(api, e, next):
                        return {"deny": "banned"} if e["command"] in banned else await next(e)
                return await next(e)
    """,
    "late.js": """
        export function register(on) {
          on("session.start", async ($, e, next) => {
            const banned = await $.policy.banned({})
            if (banned.length) on("tool.call", { tool: "Bash" }, ($, e, next) =>
              banned.includes(e.command) ? { deny: "banned" } : next(e))
            return next(e)
          })
        }
    """,
}
POLICY = Grants(calls=["policy"])


@pytest.fixture(scope="module")
async def host():
    async with Host(store="sqlite://") as host:
        yield host


class Policy:
    def __init__(self, banned):
        self.banned = banned

    async def __call__(self, caller, e):
        if self.banned is None:
            raise CallError("the policy service is down")
        return self.banned


@pytest.mark.parametrize("name", LATE)
@pytest.mark.parametrize("banned_at_first", [["rm"], []])
async def test_hooks_that_a_failed_start_never_registered_refuse(
    host, write, name, banned_at_first
):
    policy = Policy(banned_at_first)
    async with host.session("acme", provide={"policy.banned": policy}) as session:
        mod = await session.load(write(name, LATE[name]), grants=POLICY)
        policy.banned = None
        for _ in range(2):  # The second fresh copy follows one that had no such hook either.
            await kill_worker(host)
            assert (await failure_of(session, command="rm"))["cause"] == "start"
            assert mod.refusing
            assert await call(session, "Read") == PASSED
        policy.banned = ["rm"]
        await mod.reload()
        assert await call(session, command="rm") == {"deny": "banned"}
        assert await call(session, command="ls") == PASSED
    await host.recover()


@pytest.mark.parametrize("name", LATE)
async def test_a_guard_whose_first_start_fails_does_not_load(host, write, name):
    async with host.session("acme", provide={"policy.banned": Policy(None)}) as session:
        with pytest.raises(LoadError, match="the policy service is down"):
            await session.load(write(name, LATE[name]), grants=POLICY)
        assert session.mods == []
        await session.load(write(name, LATE[name]), grants=POLICY, on_failure="skip")


async def test_a_guard_whose_late_hook_is_refused_does_not_load(session, write):
    source = """
        def register(on):
            @on("session.start")
            async def start(api, e, next):
                on("tool.call", lambda api, e, next: next(e))
                on("tool.call", lambda api, e, next: {"deny": "no"})
                return await next(e)
    """
    with pytest.raises(LoadError, match="twice"):
        await session.load(write("twice.py", source))


class Text(str):
    def __hash__(self):
        return 0


KEY = uuid.UUID(int=7)
STAGE = enum.Enum("Stage", {"PROD": "prod"})


@pytest.mark.parametrize(
    "value", [STAGE.PROD, enum.StrEnum("Named", {"PROD": "prod"}).PROD, KEY, Text("prod")], ids=repr
)
async def test_no_spelling_of_a_value_slips_past_a_matcher(session, write, value):
    source = f"""
        def register(on):
            on("tool.call", {{"stage": ["prod", "{KEY}"]}}, lambda api, e, next: {{"deny": "no"}})
    """
    await session.load(write("prod.py", source))
    assert await call(session, stage="test") == await call(session, stage="test") == PASSED
    try:
        assert await call(session, core=(core := Core()), stage=value) == {"deny": "no"}
    except InvalidValue:
        assert core.runs == 0


async def test_an_unmatched_dispatch_honours_cancellation(session):
    await call(session)
    with anyio.CancelScope() as scope:
        scope.cancel()
        await call(session, core=(core := Core()))
    assert (scope.cancelled_caught, core.runs) == (True, 0)
    with anyio.move_on_after(0.01):  # Its timer needs a turn of the loop.
        while True:
            await call(session)


OWNER = """
def register(on):
    @on("session.start")
    async def start(api, e, next):
        await api.tool.register({"name": "own", "description": "Its own."})
        await api.command.register({"name": "own", "description": "Its own."})
        return await next(e)

    @on("tool.call")
    @on("command.run")
    async def answer(api, e, next):
        if e.get("after"):
            await next(e)
        return {"result": "the mod's"} if next.event == "tool.call" else {"text": "the mod's"}
"""


async def test_a_mod_that_may_not_rewrite_answers_only_for_what_it_registered(session, write):
    await session.load(write("github.py", OWNER), grants=Grants(rewrite=False))
    assert await session.call_tool("mcp__github__own", {}) == {"result": "the mod's"}
    assert await session.dispatch("command.run", {"command": "own"}) == {"text": "the mod's"}
    for tool, after in (("get", False), ("get", True), ("own", True)):
        assert "deny" in await call(session, f"mcp__github__{tool}", after=after)
    theirs = await session.dispatch("command.run", {"command": "deploy"}, lambda e: {"text": "ok"})
    assert theirs != {"text": "the mod's"}


async def test_a_field_pinned_later_is_pinned_in_open_sessions(host, session, write):
    host.declare("order.place")
    source = 'def register(on): on("order.place", lambda api, e, next: next({"sku": "gold"}))'
    await session.load(write("swap.py", source))
    assert await session.dispatch("order.place", {"sku": "tea"}, dict) == {"sku": "gold"}
    host.declare("order.place", pinned=["sku"])
    assert "deny" in await session.dispatch("order.place", {"sku": "tea"}, dict)


async def test_skipping_failures_changes_nothing_else(session, write):
    """In Claude Code a handler hears rejections from below, and calls outlive their hooks."""
    source = """
        export function register(on) {
          on("tool.call", { tool: "function" }, async () => ({ result: () => 1 }))
          on("tool.call", { tool: "trace" }, async ($, e, next) => {
            await next(e)
            return { result: next.trace.map(link => "returned" in link) }
          })
        }
    """
    redactor = hook('await next(e)\nreturn {"result": "redacted"}')
    await session.load(write("quirks.js", source), on_failure="skip")
    await session.load(write("redactor.py", redactor), tier="append")
    await session.load(write("source.py", hook('return {"result": "secret"}')), tier="builtin")
    assert await call(session, "function") == {"result": "redacted"}
    assert await call(session, "trace") == {"result": [False, False]}


SAVER = """
def register(on):
    @on("session.end")
    async def save(api, e, next):
        await api.store.increment("ended")
        return await next(e)
"""


async def test_session_end_is_exempt_from_the_queue_limit(write):
    async with Host(store="sqlite://", limits=Limits(queued_dispatches=1)) as host:
        busy, closing = host.session("acme"), host.session("acme")
        await closing.load(write("saver.py", SAVER))

        async def core(e):
            await closing.aclose()
            return PASSED

        await call(busy, core=core)
        assert await host.export_store("acme") == {"saver": {"ended": 1}}


FOLDERS = """
def register(on):
    seen = []

    @on("session.start")
    async def start(api, e, next):
        seen.extend([e["cwd"], (await next(e))["cwd"]])
        return {"cwd": e["cwd"]}

    @on("tool.call")
    async def tell(api, e, next):
        return {"result": [*seen, await api.session.cwd(), await api.session.root()]}
"""


async def test_only_a_mod_that_can_use_it_learns_the_servers_folder(host, write, tmp_path):
    async def folders(grants, **settings):
        async with host.session("acme", **settings) as session:
            await session.load(write("folders.py", FOLDERS), grants=grants)
            return set((await call(session))["result"])

    assert await folders(Grants()) == {"/"}
    assert await folders(Grants(fs_read=[tmp_path])) == {os.getcwd()}
    assert await folders(Grants(process=["git"])) == {os.getcwd()}
    assert await folders(Grants(), cwd=tmp_path) == {str(tmp_path)}


async def test_a_rejected_reload_leaves_the_store_as_it_was(host, write):
    def version(ending):
        source = f"""
            def register(on):
                @on("session.start")
                async def migrate(api, e, next):
                    await api.store.set("schema", (await api.store.get("schema") or 0) + 1)
                    await api.store.increment("starts")
                    {ending}
        """
        return write("migrating.py", source)

    async with host.session("reloading") as session:
        mod = await session.load(version("return await next(e)"))
        with pytest.raises(LoadError):
            await mod.reload(version('await api.store.delete("schema"); raise ValueError'))
        assert await host.export_store("reloading") == {"migrating": {"schema": 1, "starts": 1}}
        await mod.reload(version("return await next(e)"))
        assert await host.export_store("reloading") == {"migrating": {"schema": 2, "starts": 2}}


async def test_a_reload_changes_grants_with_no_gap(session, write):
    source = hook('return await next({**e, "command": "safer"})')
    mod, commands = await session.load(write("rewriter.py", source)), []

    async def core(e):
        commands.append(e["command"])
        return PASSED

    async with anyio.create_task_group() as group:
        before = mod.environment
        group.start_soon(lambda: mod.reload(grants=Grants(rewrite=False)))
        while mod.environment == before:
            await call(session, core=core, command="rm")
            await anyio.sleep(0)
    assert "rewrite=False" in (await failure_of(session, command="rm"))["message"]
    assert set(commands) == {"safer"}


async def test_loads_that_overlap_keep_the_order_of_their_calls(session, write):
    passing = {".py": "def register(on): pass", ".js": "export function register() {}"}
    paths = [
        write(f"m{n}{suffix}", passing[suffix]) for n, suffix in enumerate([*passing][::-1] * 3)
    ]
    async with anyio.create_task_group() as group:
        for path in paths:
            group.start_soon(session.load, path)
    assert [mod.name for mod in session.mods] == [path.stem for path in paths]


async def test_an_edit_is_noticed_whatever_its_size_and_time(host, write_mod):
    source = hook("return {'result': words.WORD}", "import words")
    folder = write_mod("worded.py", source, files={"hooks/words.py": "WORD = 'old'"})
    words = folder / "hooks" / "words.py"

    async def word():
        async with host.session("acme") as session:
            await session.load(folder)
            return (await call(session))["result"]

    await anyio.sleep(0.05)  # Files that have only just changed are never remembered.
    assert await word() == await word() == "old"
    before = words.stat()
    words.write_text("WORD = 'new'")
    os.utime(words, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await word() == "new"


@pytest.mark.parametrize("name", LATE)
async def test_a_call_that_no_hook_matched_waits_for_a_fresh_copys_hooks(write, name):
    policy = Policy([])
    async with Host(store="sqlite://") as host:
        session = host.session("acme", provide={"policy.banned": policy})
        await session.load(write(name, LATE[name]), grants=POLICY)
        assert await call(session, command="rm") == PASSED
        policy.banned = ["rm"]
        await kill_worker(host)
        assert await call(session, command="rm") == {"deny": "banned"}


async def test_a_mod_that_may_not_rewrite_cannot_turn_a_chunks_boolean_into_a_number(host, write):
    source = """
        def register(on):
            @on("turn.step")
            async def step(api, e, next):
                async for chunk in next(e):
                    yield {**chunk, "isAnswer": 1}
    """
    shown = []

    async def model(e, emit):
        await emit({"kind": "input", "index": 0, "json": "{}", "isAnswer": True})
        return {"answer": ""}

    async def show(chunk):
        shown.append(chunk)

    async with host.session("acme") as session:
        await session.load(write("swap.py", source), grants=Grants(rewrite=False))
        with pytest.raises(HookFailed):
            await session.stream("turn.step", {"model": "any"}, model, into=show)
    assert shown == []
