import json

import pytest

from modhost import LoadError

FILES = {
    "policy.json": '\ufeff{"deny": ["rm"], "__proto__": 1}',
    "hooks/prompt.md": "#! Grüße\r\n`${x}`\u2028",
    "hooks/words.list": "a b",
    "hooks/broken.json": '{\n"a": 1,\n}',
}


def script(top, expression="null"):
    hook = f"on('tool.call', ($, e) => ({{ result: {expression} }}))"
    return f"{top}\nexport function register(on) {{ {hook} }}"


@pytest.mark.parametrize("entry", ["reader.js", "reader.ts"])
def test_json_and_text_are_imported(modkit, write_mod, entry):
    top = """
        import policy from '../policy.json'
        import again from '../policy.json' with { type: 'json' }
        import raw from '../policy.json' with { type: 'text' }
        import prompt from './prompt.md'
        import words from './words.list' with { type: 'text' }
    """
    modkit.load(
        write_mod(entry, script(top, "[policy, again === policy, raw, prompt, words]"), FILES)
    )
    raw = FILES["policy.json"][1:]
    expected = [json.loads(raw), True, raw, "#! Grüße\n`${x}`\u2028", "a b"]
    assert modkit.call("Read") == {"result": expected}


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("./broken.json", "hooks/broken.json:2: this is not strict JSON"),
        ("./words.list", 'with { type: "text" }'),
        ("./gone.yaml", "no file at"),
        ("../../secret.txt", "outside the mod's folder"),
        ("zod", "modhost pack"),
    ],
)
def test_a_bad_import_is_explained(modkit, write, write_mod, path, words):
    write("secret.txt", "secret")
    with pytest.raises(LoadError, match=words):
        modkit.load(write_mod("reader.js", script(f"import x from '{path}'"), FILES))


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ("import { deny } from '../policy.json'; deny", "only a default export"),
        ("import x from '../policy.json' assert { type: 'json' }; x", ":1: .* write `with`"),
        ("export { default } from '../policy.json' assert { type: 'json' }", "write `with`"),
        ("export { Rule } from './types'", "`export type`"),
        ("import x from './old.cjs'; x", "CommonJS"),
        ("class A { static accessor count = 1 }", ":1: an `accessor` field"),
        ("\nconst view = <Box>a</Box>", r":2: JSX needs .* \.tsx"),
    ],
)
def test_what_other_tools_accept_is_refused_with_its_remedy(modkit, write_mod, top, words):
    files = {"hooks/types.ts": "export type Rule = string", "hooks/old.cjs": "module.exports = 1"}
    with pytest.raises(LoadError, match=words):
        modkit.load(write_mod("reader.ts", script(top), FILES | files))


def test_a_field_may_be_named_accessor(modkit, write_mod):
    top = "class A { accessor = 1; static accessor\n other = 2 }"
    modkit.load(write_mod("reader.js", script(top, "new A()")))
    assert modkit.call("Read") == {"result": {"accessor": 1, "other": 2}}
