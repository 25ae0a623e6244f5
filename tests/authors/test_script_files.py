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
