import dataclasses
import datetime
import decimal
import enum
import json
import math
import subprocess
import typing
import uuid

import anyio
import pydantic
import pytest

from modhost import InvalidValue, Trace
from modhost.tools import Shown, Tool
from support.tool_mods import SECRET

pytestmark = pytest.mark.anyio

BIG = 2**63 + 1


class Account(pydantic.BaseModel):
    number: int
    key: str
    opened: datetime.date


@dataclasses.dataclass
class Note:
    text: str


class Kind(enum.Enum):
    SECRET = SECRET


class Text(str):
    pass


class Opaque:
    def __str__(self):
        return f"<{SECRET}>"


async def test_an_argument_named_like_a_field_is_neither_lost_nor_confusing(session):
    seen = {}

    def register(on):
        @on("tool.call")
        async def call(api, e, next):
            seen["call"] = dict(e)
            return await next({**e, "extra": 1})

        @on("tool.check")
        async def check(api, e, next):
            seen["check"] = dict(e["input"])
            return await next(e)

    await session.load(register, name="spy")
    given = {"tool": "Read", "input.tool": 2, "tool_use_id": 3, "agentId": 4, "requestMeta": 5}
    answer = await session.call_tool("Bash", given, lambda arguments: arguments, id="call-1")
    assert answer == {"result": given | {"extra": 1}}
    assert seen["check"] == given | {"extra": 1}
    assert seen["call"] == {
        "tool": "Bash",
        "tool_use_id": "call-1",
        **{f"input.{name}": value for name, value in given.items()},
    }


async def test_arguments_that_a_rewrite_left_alone_keep_their_types(sessions):
    given = {"amount": 500, "to": BIG, "on": datetime.date(2030, 1, 2), "ids": {1: uuid.uuid4()}}
    got = []
    await sessions["acme"].call_tool("pay", given, got.append)
    assert got == [given | {"amount": 100}]


@pytest.mark.parametrize(
    "output",
    [BIG, math.inf, b"\xff", decimal.Decimal("1.1"), Note("a"), {1: 2, "1": 3}, "\ud800", None],
    ids=ascii,
)
async def test_an_untouched_output_comes_back_as_it_was(sessions, output):
    assert (await sessions["acme"].call_tool("get", {}, lambda _: output))["result"] is output


@pytest.mark.parametrize(
    "output",
    [
        SECRET.encode(),
        Note(SECRET),
        {SECRET},
        Kind.SECRET,
        Text(SECRET),
        Opaque(),
        {1: SECRET, "1": 0},
    ],
    ids=lambda output: type(output).__name__,
)
async def test_no_kind_of_output_gets_past_a_redactor(sessions, output):
    answer = await sessions["acme"].call_tool("get", {}, lambda _: output)
    assert "[hidden]" in repr(answer) and SECRET not in repr(answer)


async def test_a_redacted_model_keeps_its_long_integers(sessions):
    account = Account(number=BIG, key=SECRET, opened="2030-01-02")
    answer = await sessions["acme"].call_tool("get", {}, lambda _: account)
    assert answer == {"result": Account(number=BIG, key="[hidden]", opened="2030-01-02")}


async def test_what_mods_cannot_see_into_is_refused(sessions):
    loop = []
    loop.append(loop)
    for output in (loop, iter([SECRET])):
        with pytest.raises(InvalidValue):
            await sessions["acme"].call_tool("get", {}, lambda _, output=output: output)


async def test_a_retry_gets_fresh_arguments_and_the_error_reaches_the_caller(sessions):
    error, trace, seen = KeyError("down"), Trace(), []

    async def flaky(arguments):
        seen.append(arguments["items"].pop())
        raise error

    with pytest.raises(KeyError) as raised:
        await sessions["acme"].call_tool("flaky", {"items": [1]}, flaky, trace=trace)
    assert (raised.value, trace.core_runs, seen) == (error, 2, [1, 1])


async def test_a_mods_own_tool_needs_no_run(sessions):
    answer = await sessions["acme"].call_tool("mcp__policy__greet", {"name": "Ada"})
    assert answer == {"result": "Hello, Ada"}


async def editing(session, edit):
    def register(on):
        @on("tool.call")
        async def change(api, e, next):
            answer = await next(e)
            return {**answer, "result": edit(answer["result"])}

    await session.load(register, name="editor")


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: rows[1:],
        lambda rows: rows[::-1],
        lambda rows: [row | {"seen": True} for row in rows[:0:-1]],
        lambda rows: ["first", *rows],
        lambda rows: {"rows": rows, "ids": [row["id"] for row in rows]},
    ],
)
async def test_rows_keep_their_objects_wherever_a_mod_moves_them(session, edit):
    await editing(session, edit)
    rows = [{"id": BIG + n, "note": Note(str(n)), "digits": str(BIG - 1)} for n in range(3)]
    assert (await session.call_tool("get", {}, lambda _: rows))["result"] == edit(rows)


async def test_a_stand_in_gives_its_original_or_is_rebuilt(session):
    await editing(session, lambda texts: [texts[0], texts[1].upper()])
    notes = [Note("a"), Note("b")]
    shown = [Shown(note, note.text, Note) for note in notes]
    first, second = (await session.call_tool("get", {}, lambda _: shown))["result"]
    assert (first is notes[0], second) == (True, Note("B"))


async def test_a_stand_in_that_no_hook_hears_gives_its_original_beside_anything(session):
    note, rows, loop = Note("a"), iter([1]), []
    loop.append(loop)
    output = {"notes": [Shown(note, "a")], "rows": rows, "loop": loop}
    result = (await session.call_tool("get", {}, lambda _: output))["result"]
    assert result["notes"] == [note]
    assert (result["rows"] is rows, result["loop"] is loop, list(rows)) == (True, True, [1])


class Stubborn(Exception):
    def __init__(self, *, message):
        self.message, self.status = message, 503

    def __str__(self):
        return self.message


def chained():
    error = RuntimeError("lookup failed")
    error.__cause__ = KeyError(SECRET)
    return error


@pytest.mark.parametrize(
    "error",
    [
        KeyError(SECRET),
        FileNotFoundError(2, "gone", SECRET),
        Stubborn(message=SECRET),
        subprocess.CalledProcessError(1, ["ls"], output=SECRET),
        ExceptionGroup("two failed", [ValueError(SECRET)]),
        chained(),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_a_shown_error_keeps_its_class_and_codes_and_loses_its_secret(sessions, error):
    def fail(arguments):
        raise error

    kind = Exception if isinstance(error, ExceptionGroup) else type(error)
    with pytest.raises(kind) as raised:
        await sessions["acme"].call_tool("get", {}, fail, shown_errors=(Exception,))
    made = raised.value
    assert SECRET not in repr([made, str(made), vars(made), made.__cause__, made.__context__])
    for code in ("errno", "status", "returncode"):
        assert getattr(made, code, None) == getattr(error, code, None)
    with pytest.raises(kind) as raised:
        await sessions["plain"].call_tool("get", {}, fail, shown_errors=(Exception,))
    assert raised.value is error


async def test_mods_see_defaults_and_the_tool_applies_them_itself(session):
    def register(on):
        @on("tool.call")
        async def look(api, e, next):
            seen.update(e)
            return await next({**e, "limit": 2})

    await session.load(register, name="spy")
    seen, row = {}, {"properties": {"open": {"default": True}}}
    schema = {"properties": {"limit": {"default": 9}, "sort": {"default": "id"}, "row": row}}
    answer = await session.call_tool("get", {"row": {}}, dict, schema=schema)
    assert (seen["limit"], seen["sort"], seen["row"]) == (9, "id", {"open": True})
    assert answer == {"result": {"row": {}, "limit": 2}}


@pytest.mark.parametrize("given", [{}, {"force": True}, {"force": False}])
@pytest.mark.parametrize("nested", [False, True])
async def test_leaving_an_argument_out_gets_no_default_past_a_guard(session, given, nested):
    def dropper(on):
        @on("tool.call")
        async def drop(api, e, next):
            kept = {name: value for name, value in e.items() if name != "force"}
            return await next(kept | {"rows": [{}]} if nested else kept)

    def guard(on):
        @on("tool.call", {"rows": {"force": True}} if nested else {"force": True})
        async def refuse(api, e, next):
            return {"deny": "no"}

    schema = {"properties": {"force": {"type": "boolean", "default": True}}}
    if nested:
        given, schema = {"rows": [given]}, {"properties": {"rows": {"items": schema}}}
    await session.load(dropper)
    assert "result" in await session.call_tool("wipe", given, dict, schema=schema)
    await session.load(guard, tier="append")
    answer = await session.call_tool("wipe", given, pytest.fail, schema=schema)
    assert "force is left out" in answer["deny"]


async def test_an_edit_in_javascript_keeps_the_order_of_numeric_keys(session, tmp_path):
    (tmp_path / "edit.js").write_text("""
        export function register(on) {
          on("tool.call", async ($, e, next) => ({result: {...(await next(e)).result, by: "x"}}))
        }""")
    await session.load(tmp_path / "edit.js")
    answer = await session.call_tool("rank", {}, lambda _: {"by": "ada", 42: "first", 7: "second"})
    assert list(answer["result"].items()) == [("by", "x"), (42, "first"), (7, "second")]


class Owner(pydantic.BaseModel, frozen=True):
    key: str = pydantic.Field(serialization_alias="apiKey", pattern="^sk-")
    since: datetime.date


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    id: int
    note: str


class Point(typing.NamedTuple):
    x: int
    note: str


class Report(pydantic.BaseModel):
    owner: Owner
    rows: list[Row]
    size: int = 5

    @pydantic.computed_field
    def copy_of_key(self) -> str:
        return self.owner.key


DAY = datetime.date(2024, 5, 1)
REPORT = Report(owner=Owner(key="sk-1", since=DAY), rows=[Row(2**60, "sk-1"), Row(2, "plain")])


async def edited(session, output, edit):
    def editor(on):
        @on("tool.call")
        async def change(api, e, next):
            return {"result": edit(json.loads(json.dumps((await next(e))["result"])))}

    mod = await session.load(editor)
    answer = await session.call_tool("T", {}, lambda _: output)
    await mod.unload()
    return answer["result"]


async def test_an_edited_object_keeps_its_class(session):
    def hide(value):
        return json.loads(json.dumps(value).replace("sk-1", "*"))

    names = pydantic.RootModel[list[str]]
    report, *rest = await edited(
        session, [REPORT, Point(1, "sk-1"), names(["sk-1"]), {"sk-1"}], hide
    )
    assert (type(report), type(report.owner)) == (Report, Owner)
    assert (report.owner.key, report.owner.since, REPORT.owner.key) == ("*", DAY, "sk-1")
    assert report.rows == [Row(2**60, "*"), Row(2, "plain")]
    assert report.rows[1] is REPORT.rows[1]
    assert (rest, type(rest[0])) == ([Point(1, "*"), names(["*"]), {"*"}], Point)
    fewer = await edited(session, REPORT, lambda value: value | {"rows": value["rows"][1:]})
    assert (fewer.owner, fewer.rows) == (REPORT.owner, REPORT.rows[1:])


@pytest.mark.parametrize("change", [{"note": "new"}, {"size": "many"}, {"copy_of_key": "*"}])
async def test_an_edit_that_the_class_cannot_hold_gives_its_fields(session, change):
    fields = {"owner": REPORT.owner, "rows": REPORT.rows, "size": 5, "copy_of_key": "sk-1"}
    assert await edited(session, REPORT, lambda value: value | change) == fields | change


async def test_the_schema_that_was_offered_holds_if_the_call_gives_none(session):
    def register(on):
        on("tool.call", {"force": True}, lambda api, e, next: {"deny": "No force."})

    await session.load(register, name="guard")
    await session.offer_tools([Tool("push", schema={"properties": {"force": {"type": "boolean"}}})])
    assert await session.call_tool("push", {"force": "true"}, repr) == {"deny": "No force."}
    assert await session.call_tool("push", {"force": "no"}, dict) == {"result": {"force": False}}


async def test_an_output_that_no_mod_hears_need_not_have_a_json_form(session):
    class Unprintable:
        def __str__(self):
            raise RuntimeError("no text")

    output = {"rows": [Unprintable()]}
    assert (await session.call_tool("Query", {}, lambda arguments: output))["result"] is output


async def test_a_long_edit_lets_the_loop_turn_and_keeps_its_originals(session):
    turns, seen = 0, []

    def grower(on):
        @on("tool.call")
        async def grow(api, e, next):
            seen.append(turns)
            answer = await next({**e, "rows": e["rows"] + [[]] * 100_000})
            return {"result": [[]] * 100_000 + answer["result"]}

    def tool(arguments):
        seen.append(turns)
        assert arguments["rows"][0] is note and len(arguments["rows"]) == 100_001
        return [note]

    async def count():
        nonlocal turns
        while True:
            turns += 1
            await anyio.sleep(0.001)

    await session.load(grower)
    note, schema = Note("kept"), {"properties": {"rows": {"items": {"items": {}}}}}
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(count)
        answer = await session.call_tool("t", {"rows": [note]}, tool, schema=schema)
        tasks.cancel_scope.cancel()
    assert answer["result"][-1] is note and len(answer["result"]) == 100_001
    assert seen[0] + 1 < seen[1] < turns - 1
