// Intl.PluralRules, Intl.RelativeTimeFormat and Intl.ListFormat: the grammar of English.
(function (host) {
  "use strict";
  const { locale, isEnglish, choice, joined, install } = Intl.shared;
  const { NumberFormat } = Intl;
  const WIDTHS = ["long", "short", "narrow"];
  const literal = (value) => ({ type: "literal", value });

  class PluralRules {
    #options;
    #digits;

    constructor(locales, given = {}) {
      const type = choice(given, "type", ["cardinal", "ordinal"], "cardinal");
      const pluralCategories = type === "ordinal" ? ["one", "two", "few", "other"] : ["one", "other"];
      this.#options = { locale: locale(locales, isEnglish), type, pluralCategories };
      this.#digits = new NumberFormat("en", { ...given, useGrouping: false, signDisplay: "never" });
    }

    resolvedOptions() { return structuredClone(this.#options); }

    select(number) {
      const shown = this.#digits.format(number);
      if (this.#options.type === "cardinal") return shown === "1" ? "one" : "other";
      const isTeen = Math.floor((shown % 100) / 10) === 1;
      return (!isTeen && { 1: "one", 2: "two", 3: "few" }[shown % 10]) || "other";
    }
  }

  // Narrow, short, and short in the plural if that differs.
  const ABBREVIATIONS = {
    second: ["s", "sec."], minute: ["m", "min."], hour: ["h", "hr."], day: ["d", "day", "days"],
    week: ["w", "wk."], month: ["mo", "mo."], quarter: ["q", "qtr.", "qtrs."], year: ["y", "yr."],
  };

  function idiom(value, unit, style) {
    if (unit === "day") return { "-1": "yesterday", 0: "today", 1: "tomorrow" }[value];
    if (unit === "second") return { 0: "now" }[value];
    if (unit === "minute" || unit === "hour") return { 0: `this ${unit}` }[value];
    const which = { "-1": "last", 0: "this", 1: "next" }[value];
    return which && `${which} ${style === "long" ? unit : ABBREVIATIONS[unit][1]}`;
  }

  function unitText(unit, style, one) {
    const [narrow, short, plural = short] = ABBREVIATIONS[unit];
    if (style === "narrow") return narrow;
    return style === "short" ? ` ${one ? short : plural}` : ` ${unit}${one ? "" : "s"}`;
  }

  class RelativeTimeFormat {
    #options;
    #digits = new NumberFormat();

    constructor(locales, given = {}) {
      this.#options = {
        locale: locale(locales),
        style: choice(given, "style", WIDTHS, "long"),
        numeric: choice(given, "numeric", ["always", "auto"], "always"),
      };
    }

    resolvedOptions() { return { ...this.#options }; }
    format(value, unit) { return joined(this.formatToParts(value, unit)); }

    formatToParts(amount, units) {
      const { style, numeric } = this.#options;
      const [value, unit] = [Number(amount), `${units}`.replace(/s$/, "")];
      if (!Number.isFinite(value)) throw new RangeError("The value must be a finite number");
      if (!Object.hasOwn(ABBREVIATIONS, unit)) throw new RangeError(`Invalid unit argument: ${units}`);
      const phrase = numeric === "auto" && idiom(value, unit, style);
      if (phrase) return [literal(phrase)];
      const digits = this.#digits.formatToParts(Math.abs(value)).map((part) => ({ ...part, unit }));
      const name = unitText(unit, style, joined(digits) === "1");
      const isPast = value < 0 || Object.is(value, -0);
      return isPast ? [...digits, literal(`${name} ago`)] : [literal("in "), ...digits, literal(name)];
    }
  }

  class ListFormat {
    #options;

    constructor(locales, given = {}) {
      this.#options = {
        locale: locale(locales),
        type: choice(given, "type", ["conjunction", "disjunction", "unit"], "conjunction"),
        style: choice(given, "style", WIDTHS, "long"),
      };
    }

    resolvedOptions() { return { ...this.#options }; }
    format(list) { return joined(this.formatToParts(list)); }

    formatToParts(list = []) {
      const items = [...list];
      return items.flatMap((value, i) => {
        if (typeof value !== "string") throw new TypeError("A list must hold only strings");
        const element = { type: "element", value };
        return i ? [literal(this.#before(i, items.length)), element] : [element];
      });
    }

    #before(index, length) {
      const { locale, type, style } = this.#options;
      if (type === "unit") return style === "narrow" ? " " : ", ";
      const american = locale === "en" || locale === "en-US";
      const word = type === "disjunction" ? "or" : { long: "and", short: american ? "&" : "and" }[style];
      if (!word || index < length - 1) return ", ";
      return `${length > 2 && american ? "," : ""} ${word} `;
    }
  }

  [PluralRules, RelativeTimeFormat, ListFormat].forEach(install);
})
