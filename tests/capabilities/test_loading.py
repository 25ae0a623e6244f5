"""Packages as a session loads them, and hot reload."""

import os
import shutil

import anyio
import pytest

from modhost import LoadError
from support.probes import hooks_source, until, write_folder

pytestmark = pytest.mark.anyio

ECHO = hooks_source('on("probe.run", lambda api, e, next: {"options": options})')
OPTIONS = {
    "limit": {"type": "number", "title": "Limit", "description": "It", "default": 3, "max": 9},
    "team": {"type": "string", "title": "Team", "description": "It", "required": True},
}
SIGN = """
@on("probe.run")
async def sign(api, e, next):
    return await next({"order": [*e["order"], api.plugin.name]})
"""
VERSIONED = {
    "py": {
        "main.py": "from word import WORD\n"
        + hooks_source('on("probe.run", lambda api, e, next: {"word": WORD})'),
        "word.py": 'WORD = "one"',
    },
    "ts": {
        "main.ts": 'import { WORD } from "./word"\n'
        'export function register(on) { on("probe.run", () => ({ word: WORD })) }',
        "word.ts": 'export const WORD: string = "one"',
    },
}


async def word(session):
    return (await session.dispatch("probe.run", {}))["word"]


def edit(file, old, new):
    before = file.stat()
    file.write_text(file.read_text().replace(old, new))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


async def test_options_are_checked_and_change_by_reloading(session, write):
    folder = write_folder(write, "echo", {"main.py": ECHO}, userConfig=OPTIONS)
    with pytest.raises(LoadError, match=r"is required but not provided \(option team\)"):
        await session.load(folder)
    mod = await session.load(folder, options={"team": "a"})
    with pytest.raises(LoadError, match=r"must be at most 9 \(option limit\)"):
        await mod.reload(options={"team": "b", "limit": 10})
    assert await session.dispatch("probe.run", {}) == {"options": {"limit": 3, "team": "a"}}
    await mod.reload(options={"team": "b"})
    assert (await session.dispatch("probe.run", {}))["options"]["team"] == "b"


@pytest.mark.parametrize("language", VERSIONED)
async def test_a_zip_loads_like_its_folder(session, write, tmp_path, language):
    folder = write_folder(write, "packed", VERSIONED[language])
    archive = shutil.make_archive(str(tmp_path / "upload"), "zip", tmp_path, "packed")
    shutil.rmtree(folder)
    assert ((await session.load(archive)).name, await word(session)) == ("packed", "one")


@pytest.mark.parametrize("pattern", ["pantry.take", "pantry.*"])
async def test_a_hook_that_nothing_could_reach_stops_the_load(open_session, mod, pattern):
    hook = f'on("{pattern}", lambda api, e, next: next(e))'
    with pytest.raises(LoadError, match="nobody declares or provides it"):
        await mod(open_session(), "cook", hook)
    stocked = open_session(provide={"pantry.take": lambda caller, e: None})
    assert (await mod(stocked, "cook", hook)).status == "loaded"


async def test_a_mod_needs_and_precedes_its_dependencies(session, write):
    files = {"main.py": hooks_source(SIGN)}
    app = write_folder(write, "app", files, dependencies=["base@market"])
    with pytest.raises(LoadError, match="depends on 'base'"):
        await session.load(app)
    for folder in (write_folder(write, "first", files), write_folder(write, "base", files), app):
        await session.load(folder)
    assert await session.dispatch("probe.run", {"order": []}) == {"order": ["first", "app", "base"]}


@pytest.mark.parametrize("language", VERSIONED)
async def test_a_reload_goes_by_content_and_a_broken_edit_changes_nothing(session, write, language):
    folder = write_folder(write, "versioned", VERSIONED[language])
    mod, imported = await session.load(folder), folder / f"hooks/word.{language}"
    first = mod.digest
    edit(imported, "one", "two")
    await mod.reload()
    assert (await word(session), mod.digest != first) == ("two", True)
    working = (mod.digest, mod.environment)
    edit(imported, 'two"', "two(")
    with pytest.raises(LoadError, match=r"the previous version stays loaded.*word\."):
        await mod.reload()
    assert (await word(session), mod.digest, mod.environment) == ("two", *working)


async def test_a_failed_start_keeps_the_old_version_and_its_commands(session, mod, tmp_path):
    hooks = """
    @on("session.start")
    async def start(api, e, next):
        await api.command.register(name="fine", description="")
        return await next(e)

    on("tool.call", lambda api, e, next: {"deny": "no"})
    """
    guard = await mod(session, "guard", hooks)
    edit(tmp_path / "mods/guard.py", '"fine"', '"not fine"')
    with pytest.raises(LoadError, match=r"session\.start failed"):
        await guard.reload()
    assert [command.name for command in session.commands] == ["fine"]
    assert await session.dispatch("tool.call", {"tool": "Bash"}, print) == {"deny": "no"}


async def test_nothing_slips_past_a_guard_while_it_is_swapped(session, mod):
    slow = '@on("tool.call")\nasync def slow(api, e, next):\n    await api.clock.sleep(e["ms"])\n'
    await mod(session, "outer", slow + "    return await next(e)")
    guard = await mod(session, "guard", 'on("tool.call", lambda api, e, next: {"deny": "no"})')
    results, reloading = [], True

    async def traffic(ms):
        while reloading:
            call = {"tool": "Bash", "ms": ms}
            results.append(await session.dispatch("tool.call", call, lambda e: {"result": "ran"}))

    async with anyio.create_task_group() as group:
        for ms in (0, 0, 1, 3, 10, 30):
            group.start_soon(traffic, ms)
        for _ in range(15):
            await guard.reload()
        reloading = False
    assert results
    assert [result for result in results if result != {"deny": "no"}] == []


async def test_the_old_copy_finishes_an_event_named_like_the_clock(host, session, mod):
    hooks = """
    @on("timeclock.punch")
    async def punch(api, e, next):
        return {**await next(e), "seen": True}
    """
    host.declare("timeclock.punch")
    loaded = await mod(session, "puncher", hooks)

    async def reload_meanwhile(e):
        await loaded.reload()
        await anyio.sleep(0.02)
        return {}

    assert await session.dispatch("timeclock.punch", {}, reload_meanwhile) == {"seen": True}


async def test_the_old_copy_finishes_its_dispatches_but_its_intervals_stop(
    session, mod, notices, tmp_path
):
    hooks = """
    @on("session.start")
    async def start(api, e, next):
        api.clock.every(1, lambda: api.ui.status("old"))
        return await next(e)

    @on("probe.run")
    async def run(api, e, next):
        await next(e)
        await api.store.set("finished", "old")
        return {"word": await api.store.get("finished")}
    """
    loaded = await mod(session, "ticker", hooks)

    async def reload_meanwhile(e):
        await until(lambda: notices)
        edit(tmp_path / "mods/ticker.py", "old", "new")
        await loaded.reload()
        notices.clear()
        await until(lambda: len(notices) >= 20)
        return {}

    assert await session.dispatch("probe.run", {}, reload_meanwhile) == {"word": "old"}
    assert {notice.text for notice in notices[10:]} == {"new"}
    assert await word(session) == "new"


async def test_a_watched_folder_reloads_on_save(session, write, notices):
    folder = write_folder(write, "watched", VERSIONED["py"])
    mod = await session.load(folder, watch=True)
    first = mod.digest
    write("watched/hooks/word.py", "WORD = (")
    await until(lambda: notices)
    assert ("reload failed" in notices[0].text, await word(session)) == (True, "one")
    write("draft", 'WORD = "two"').replace(folder / "hooks/word.py")
    await until(lambda: mod.digest != first)
    assert await word(session) == "two"


@pytest.mark.parametrize(
    ("entry", "source"),
    [
        ("m.py", "import words\ndef register(on): pass"),
        ("m.js", 'import "./words.js"; export function register(on) {}'),
    ],
)
async def test_an_imported_file_in_the_wrong_encoding_is_named(session, write, entry, source):
    write("m/.claude-plugin/plugin.json", '{"name": "m"}')
    write("m/hooks/hooks.json", f'{{"modules": ["{entry}"]}}')
    path = write(f"m/hooks/{entry}", source)
    path.with_stem("words").write_text("a = 1", encoding="utf-16")
    with pytest.raises(LoadError, match=r"hooks/words\..*save the file as UTF-8"):
        await session.load(path.parents[1])


async def test_the_v_flag_matches_unicode_and_its_set_notation_is_refused(session, write):
    def source(regex):
        hook = f"() => ({{ found: {regex}.test('b') }})"
        return write("sets.js", f"export function register(on) {{ on('probe.run', {hook}) }}")

    for regex in ("/[[a-z]--[aeiou]]/v", r"/[\w--\d]/gv", r"/[\w&&\d]/v", "/[[a-c][x-z]]/v"):
        with pytest.raises(LoadError, match="under the v flag"):
            await session.load(source(regex))
    for regex, why in [
        (r"/\p{RGI_Emoji}/v", "matches strings"),
        (r"/[\q{ab}]/v", "under the v flag"),
        ("/(?i:a)b/", "a flag for one group"),
        ("/(?-i:a)b/i", "a flag for one group"),
        ("/(?<n>a)|(?<n>b)/", "two groups with one name"),
    ]:
        with pytest.raises(LoadError, match=f"sets.js:1: .*{why}"):
            await session.load(source(regex))
    for regex in (
        r"/[(?i:)]|(?:b)/",
        r"/[a-c\[]|--/v",
        r"/[\p{L}]/v",
        r"/\u{42}/iv",
        "/[[b]/u",
    ):
        mod = await session.load(source(regex))
        assert await session.dispatch("probe.run", {}) == {"found": True}
        await mod.unload()
