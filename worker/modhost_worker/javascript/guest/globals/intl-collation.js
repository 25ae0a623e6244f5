// Intl.Collator: letters first, then accents, then case. Scripts other than Latin go by code point.
(function (host) {
  "use strict";
  const { locale, isEnglish, choice, install } = Intl.shared;

  // Dictionary order for the ASCII that sorts before digits. Its ranks stay below "0".
  const SYMBOLS = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$";
  const SPELLED = { ß: "ss", æ: "ae", œ: "oe", ø: "o", đ: "d", ð: "d", ł: "l", ħ: "h" };
  const UNSEEN = /(?![\t-\r\x85])[\p{Cc}\p{Default_Ignorable_Code_Point}]/gu;
  const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307";
  const MOST_KEPT_CHARS = 300_000;

  function rank(character) {
    const index = SYMBOLS.indexOf(character);
    if (index >= 0) return String.fromCharCode(index + 1);
    if (/[\u0300-\u036f]/.test(character)) return "";
    return SPELLED[character] ?? (/[\p{P}\p{S}\p{Z}]/u.test(character) ? `/${character}` : character);
  }

  const letters = (text) => text.toLowerCase().replaceAll("ς", "σ").replace(/[^a-z\d]/gu, rank);
  const byLength = (digits) => `0${String.fromCharCode(digits.length)}${digits}`;
  const accents = (text) => text.toLowerCase().replace(/[^]/gu, (character) => {
    if (ACCENTS.includes(character)) return String.fromCharCode(2 + ACCENTS.indexOf(character));
    return /[\u0300-\u036f]/.test(character) || SPELLED[character] ? character : "\x01";
  });
  const cases = (text) => text.replace(/\P{L}/gu, "").replace(/\P{Lu}/gu, "0").replace(/\p{Lu}/gu, "1");
  const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

  class Collator {
    #options;
    #keys = new Map(); // A sort compares each text many times.
    #keptChars = 0;

    constructor(locales, given = {}) {
      this.#options = {
        locale: locale(locales, isEnglish),
        usage: choice(given, "usage", ["sort", "search"], "sort"),
        sensitivity: choice(given, "sensitivity", ["base", "accent", "case", "variant"], "variant"),
        ignorePunctuation: Boolean(given.ignorePunctuation),
        collation: "default",
        numeric: Boolean(given.numeric),
        caseFirst: choice(given, "caseFirst", ["upper", "lower", "false"], "false"),
      };
    }

    get compare() { return (a, b) => this.#compare(this.#keyOf(`${a}`), this.#keyOf(`${b}`)); }
    resolvedOptions() { return { ...this.#options }; }

    #keyOf(written) {
      let key = this.#keys.get(written);
      if (key) return key;
      const { ignorePunctuation, numeric } = this.#options;
      const whole = written.replace(UNSEEN, "").normalize("NFD");
      let text = whole.normalize("NFKD");
      // A wide letter, a ligature or a final sigma is the least of differences.
      const variant = text === whole && !text.includes("ς") ? "" : whole;
      if (ignorePunctuation) text = text.replace(/[\p{P}\s]/gu, "");
      if (numeric) text = text.replace(/(?<!\d)0+(?=\d)/g, "");
      key = { text, letters: numeric ? letters(text).replace(/\d+/g, byLength) : letters(text), variant };
      // They are let go when the step's jobs run, so that an idle mod keeps none.
      if (!this.#keptChars) Promise.resolve().then(() => this.#forget());
      if ((this.#keptChars += 20 + written.length) <= MOST_KEPT_CHARS) this.#keys.set(written, key);
      return key;
    }

    #forget() {
      this.#keys.clear();
      this.#keptChars = 0;
    }

    #compare(first, second) {
      let result = order(first.letters, second.letters);
      if (result || (first.text === second.text && first.variant === second.variant)) return result;
      const { sensitivity, caseFirst } = this.#options;
      const [a, b] = [first.text, second.text];
      if (sensitivity === "accent" || sensitivity === "variant") result = order(accents(a), accents(b));
      if (sensitivity === "case" || sensitivity === "variant") {
        result ||= caseFirst === "upper" ? order(cases(b), cases(a)) : order(cases(a), cases(b));
      }
      return sensitivity === "variant" ? result || order(first.variant, second.variant) : result;
    }
  }

  install(Collator);
})
