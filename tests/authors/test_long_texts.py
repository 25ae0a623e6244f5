"""The shortcuts that a script takes through long texts change no result."""

import hashlib
import random
import re
import unicodedata

SCRIPT = r"""
// A subclass takes no shortcut.
class Plain extends RegExp {}
const uses = (regex, text) => JSON.stringify([
  text.search(regex), text.match(regex), text.replace(regex, '<$&>'), text.split(regex),
  regex.global && [...text.matchAll(regex)].map((match) => match.index),
  regex.test(text), regex.lastIndex,
])

// Past this, a pattern is searched for with an automaton.
const WARMING = '\n~'.repeat(5_500)

function differences(patterns, texts) {
  const found = []
  let matches = 0
  for (const [index, [source, flags]] of patterns.entries()) {
    try { new RegExp(source, flags) } catch { continue }
    const [quick, plain] = [RegExp, Plain].map((Class) => new Class(source, flags))
    const padding = '\n~'.repeat(index % 3 ? 260 : 10)
    // A slice of another string, and a sum of two, are each laid out in their own way.
    const text = index % 5 ? padding + texts[index]
      : ('?' + padding.repeat(3) + texts[index]).slice(1)
    if (index % 4) WARMING.search(quick)
    ;/no such text/.test(text) // After one miss, a text's literals are indexed.
    const start = text.search(plain)
    matches += start >= 0
    if (text.search(quick) !== start) found.push([source, flags])
    else if (index % 7 === 0 && uses(quick, text) !== uses(plain, text)) found.push(source)
  }
  return { found, matches }
}

function crowds(text) {
  return [/\bkey\d+/g, /a[^!]*z/g, /(?<!x)b[a-c]/g, /\s+/g, /[^\0-\x7f]{2}/gu, /(\d)x\1/g, /^ab/gm]
    .filter((regex) => uses(regex, text) !== uses(new Plain(regex), text)).map(String)
}

const TOOLS = {
  compare: (e) => differences(e.patterns, e.texts),
  crowds: (e) => crowds(e.text),
  replace: ({ text }) => [
    text.replace(/[^a-z]/gu, '_'),
    text.slice(0, 101_000).replace(/(?<word>o)|/gu, '$<word>.'),
    text.slice(0, 101_000).replace(/\w/g, (letter, at) => at % 10),
  ],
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
    r"\ud83d\ude00": ["😀"],
    r"(z)\1": ["zz"],
    r"\s": ["\xa0", " "],
    "^": [""],
    "$": [""],
    r"[^\x00-\x7f]": ["→"],
    "(?!nope)": [""],
    "(?<!nope)": [""],
}
COUNTS = {"": 1, "?": 0, "*": 0, "+": 2, "{0}": 0, "{00,2}": 0, "{2}": 2, "*?": 0, "{1,}?": 1}
COUNTS |= {"{1,3}": 3, "{23}": 23}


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
        quantifier = chance.choice([*COUNTS, *[""] * 10])
        if quantifier == "{23}" and (depth or atom[0] == "("):
            quantifier = ""  # The engine could backtrack for minutes.
        pattern, text = pattern + atom + quantifier, text + head + last * COUNTS[quantifier]
    return pattern, text


def test_no_match_is_ever_missed(modkit, write):
    modkit.load(write("m.js", SCRIPT))
    chance = random.Random(3)
    cases = [pattern_and_text(chance) for _ in range(800)]
    patterns = [
        [source, chance.choice(["", "g", "gi", "iu", "gu", "y", "gm"])] for source, _ in cases
    ]
    result = modkit.call("compare", patterns=patterns, texts=[text for _, text in cases])["result"]
    assert result["found"] == [] and 200 < result["matches"] < 700


def test_matches_may_lie_close_together_or_far_apart(modkit, write):
    modkit.load(write("m.js", SCRIPT))
    chance = random.Random(4)
    pieces = ["key1", "xkey2 ", "ab", "xbc", "\n", "z!", "😀é", "1x1", "2x3"]
    close = "".join(chance.choices(pieces, k=500))
    apart = "".join(piece + "-" * 300 for piece in chance.choices(pieces, k=40))
    assert modkit.call("crowds", text=apart + close + apart)["result"] == []


def test_a_megabyte_can_be_taken_apart_into_characters(modkit, write):
    modkit.load(write("m.js", SCRIPT))
    text = "plain words, é → 😀\n" * 53_000
    assert modkit.call("characters", text=text)["result"] == [len(text), len(text) + 53_000, True]


def test_most_of_a_megabyte_can_be_replaced(modkit, write):
    modkit.load(write("m.js", SCRIPT))
    text = "Two words, é → 😀 ok\n" * 50_000
    start = text.encode("utf-16-le")[:202_000].decode("utf-16-le")
    places = (found.start() for found in re.finditer("[A-Za-z]", start.replace("😀", "..")))
    assert modkit.call("replace", text=text)["result"] == [
        re.sub("[^a-z]", "_", text),
        re.sub("o|", r"\g<0>.", start),
        re.sub("[A-Za-z]", lambda _: str(next(places) % 10), start),
    ]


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
