"""The shortcuts that a script takes through long texts change no result."""

import hashlib
import random
import unicodedata

SCRIPT = r"""
// A subclass takes no shortcut.
class Plain extends RegExp {}
const uses = (regex, text) => JSON.stringify([
  text.search(regex), text.match(regex), text.replace(regex, '<$&>'), text.split(regex),
  regex.global && [...text.matchAll(regex)].map((match) => match.index),
  regex.test(text), regex.lastIndex,
])

function differences(patterns, texts) {
  const found = []
  let matches = 0
  for (const [index, [source, flags]] of patterns.entries()) {
    const text = texts[index]
    try { new RegExp(source, flags) } catch { continue }
    const [quick, plain] = [RegExp, Plain].map((Class) => new Class(source, flags))
    const isFound = text.search(plain) >= 0
    matches += isFound
    if (text.search(quick) >= 0 !== isFound) found.push([source, flags])
    else if (index % 16 === 0 && uses(quick, text) !== uses(plain, text)) found.push(source)
  }
  return { found, matches }
}

const TOOLS = {
  compare: (e) => differences(e.patterns, e.texts.map((text) => '\n'.repeat(600) + text)),
  characters: ({ text }) => [
    [...text].length, text.split('').length, Array.from(text).join('') === text,
  ],
  normalize: ({ text }) => ['NFC', 'NFD', 'NFKC', 'NFKD'].map((form) => text.normalize(form)),
  digest: ({ texts }) => Promise.all(texts.map(async (text) =>
    new Uint8Array(await crypto.subtle.digest('SHA-256', new TextEncoder().encode(text))).toHex())),
}
export function register(on) {
  on('tool.call', async ($, e) => ({ result: await TOOLS[e.tool](e) }))
}
"""
# Each part of a pattern, with texts that it may match.
ATOMS = {
    **{word: [word, word.upper()] for word in ("abc", "key", "SK-", "a b", "i", "1@:")},
    "ks": ["ks", "\u212a\u017f"],
    r"\.\/\-": ["./-"],
    r"\x61": ["a"],
    r"\u0061": ["a"],
    r"\u{061}": ["a", "u" * 61],
    r"\p{Lower}": ["a", "p{Lower}"],
    r"\cA": ["\x01"],
    r"\141": ["a"],
    r"(?<name>x)\k<name>": ["xx"],
    r"[abc\]|)]": ["]", "b"],
    r"[^\n]": ["x"],
    "[Pp]": ["P", "p"],
    "[abcdk_]": ["c", "_", "\u212a"],
    r"\w": ["w"],
    r"\b": [""],
    ".": ["😀", "x"],
    "é": ["é", "É"],
    "😀": ["😀"],
    "{foo}": ["{foo}"],
    "(?!nope)": [""],
    "(?<!nope)": [""],
}
COUNTS = {"": 1, "?": 0, "*": 0, "+": 2, "{0}": 0, "{00,2}": 0, "{2}": 2, "*?": 0, "{1,}?": 1}


def pattern_and_text(chance, depth=0):
    pattern = text = ""
    for _ in range(chance.randint(1, 3)):
        if depth < 2 and chance.random() < 0.3:
            choices = [pattern_and_text(chance, depth + 1) for _ in range(chance.randint(1, 2))]
            atom = f"{chance.choice(['(', '(?:'])}{'|'.join(each for each, _ in choices)})"
            head, last = "", chance.choice(choices)[1]
        else:
            sample = chance.choice(ATOMS[atom := chance.choice(list(ATOMS))])
            head, last = sample[:-1], sample[-1:]
        quantifier = chance.choice([*COUNTS, *[""] * 9])
        pattern, text = pattern + atom + quantifier, text + head + last * COUNTS[quantifier]
    return pattern, text


def test_no_match_is_ever_missed(modkit, write):
    modkit.load(write("m.js", SCRIPT))
    chance = random.Random(3)
    cases = [pattern_and_text(chance) for _ in range(1_200)]
    patterns = [[source, chance.choice(["", "g", "gi", "iu", "gu", "y"])] for source, _ in cases]
    result = modkit.call("compare", patterns=patterns, texts=[text for _, text in cases])["result"]
    assert result["found"] == [] and 300 < result["matches"] < 1_000


def test_a_megabyte_can_be_taken_apart_into_characters(modkit, write):
    modkit.load(write("m.js", SCRIPT))
    text = "plain words, é → 😀\n" * 53_000
    assert modkit.call("characters", text=text)["result"] == [len(text), len(text) + 53_000, True]


def test_normal_forms_and_digests(modkit, write):
    modkit.load(write("m.js", SCRIPT))
    chance = random.Random(5)
    pieces = ["e", "\u0301", "\u0323", "é", "ﬁ", "\u1100", "\u1161", "😀", "a" * 254, "b" * 300]
    text = "".join(chance.choices(pieces, k=2_000))
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC", "NFKD")]
    assert modkit.call("normalize", text=text)["result"] == forms
    texts = [text, *("x" * length for length in (0, 55, 56, 64, 16_375, 16_384))]
    digests = [hashlib.sha256(each.encode()).hexdigest() for each in texts]
    assert modkit.call("digest", texts=texts)["result"] == digests
