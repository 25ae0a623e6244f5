// Intl.Collator: letters first, then accents, then case. Scripts other than Latin go by code point.
(function (host) {
  "use strict";
  const { locale, isEnglish, choice, install } = Intl.shared;

  // Dictionary order for the ASCII that sorts before digits. Its ranks stay below "0".
  const SYMBOLS = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$";
  const SPELLED = { ß: "ss", æ: "ae", œ: "oe", ø: "o", đ: "d", ð: "d", ł: "l", ħ: "h" };
  const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307";

  function rank(character) {
    const index = SYMBOLS.indexOf(character);
    if (index >= 0) return String.fromCharCode(index + 1);
    if (/[\u0300-\u036f]/.test(character)) return "";
    return SPELLED[character] ?? (/[\p{P}\p{S}\p{Z}]/u.test(character) ? `/${character}` : character);
  }

  const letters = (text) => text.toLowerCase().replace(/[^a-z\d]/gu, rank);
  const byLength = (digits) => `0${String.fromCharCode(digits.length)}${digits}`;
  const accents = (text) => text.toLowerCase().replace(/[^]/gu, (character) => {
    if (ACCENTS.includes(character)) return String.fromCharCode(2 + ACCENTS.indexOf(character));
    return /[\u0300-\u036f]/.test(character) || SPELLED[character] ? character : "\x01";
  });
  const cases = (text) => text.replace(/\P{L}/gu, "").replace(/\P{Lu}/gu, "0").replace(/\p{Lu}/gu, "1");
  const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

  class Collator {
    #options;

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

    get compare() { return (a, b) => this.#compare(this.#prepared(a), this.#prepared(b)); }
    resolvedOptions() { return { ...this.#options }; }

    #prepared(value) {
      let text = `${value}`.normalize("NFD");
      if (this.#options.ignorePunctuation) text = text.replace(/[\p{P}\s]/gu, "");
      return this.#options.numeric ? text.replace(/(?<!\d)0+(?=\d)/g, "") : text;
    }

    #compare(a, b) {
      const { sensitivity, numeric, caseFirst } = this.#options;
      const primary = (text) => (numeric ? letters(text).replace(/\d+/g, byLength) : letters(text));
      let result = order(primary(a), primary(b));
      if (sensitivity === "accent" || sensitivity === "variant") result ||= order(accents(a), accents(b));
      if (sensitivity === "case" || sensitivity === "variant") {
        result ||= caseFirst === "upper" ? order(cases(b), cases(a)) : order(cases(a), cases(b));
      }
      return result;
    }
  }

  install(Collator);
})
