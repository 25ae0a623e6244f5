// Quicker ways through long texts, with the same results. A redactor runs dozens of patterns over
// each result and nearly all find nothing, which the engine learns at 40 ns or more a character.
(function (host) {
  "use strict";
  const { requiredBy, kernels } = host;
  const LONG = 512;
  const HUGE = 400_000; // Where a string for each character would take a good part of the memory.
  const HIDDEN = { writable: true, configurable: true };
  const NativeRegExp = RegExp;
  const { exec, test, [Symbol.match]: match, [Symbol.matchAll]: matchAll } = RegExp.prototype;
  const { [Symbol.replace]: replace, [Symbol.search]: search, [Symbol.split]: split } = RegExp.prototype;
  const { normalize, split: splitText, [Symbol.iterator]: characters } = String.prototype;
  const { getPrototypeOf } = Object;

  const MOST_PATTERNS = 1000;
  const requirements = new Map(); // By text, since a literal makes a new object each time that it runs.
  let latest; // The text that was searched last, with what is known of it.

  const isLong = (text) => typeof text === "string" && text.length >= LONG;
  const isOrdinary = (regex) => getPrototypeOf(regex) === NativeRegExp.prototype && regex.exec === exec;

  function factsOf(text) {
    const address = kernels.addressOf(text);
    if (latest?.address !== address) {
      // It is let go when the step's jobs run, so that an idle mod keeps no result alive.
      if (!latest) Promise.resolve().then(() => (latest = undefined));
      latest = { text, address, trigrams: undefined, lower: undefined };
      latest.trigrams = kernels.trigrams(text);
    }
    return latest;
  }

  // The same six bits for each character as `$trigrams` in glue.wat.
  function holds(facts, literal) {
    for (let at = 0, bits = 0; at < literal.length; at++) {
      const code = literal.charCodeAt(at);
      bits = ((bits << 6) | (code & 31) | ((code >> 1) & 32)) & 0x3ffff;
      if (at >= 2 && !(facts.trigrams[bits >> 3] & (1 << (bits & 7)))) return false;
    }
    return literal.length === 3 || (facts.lower ??= facts.text.toLowerCase()).includes(literal);
  }

  function isMet(facts, alternatives) {
    nextAlternative: for (let i = 0; i < alternatives.length; i++) {
      const parts = alternatives[i];
      for (let j = 0; j < parts.length; j++) {
        if (!(typeof parts[j] === "string" ? holds : isMet)(facts, parts[j])) continue nextAlternative;
      }
      return true;
    }
    return false;
  }

  function mayMatch(regex, text) {
    try {
      if (!isOrdinary(regex) || regex.sticky || regex.lastIndex !== 0) return true;
      const { source, unicode, ignoreCase } = regex;
      const key = `${+unicode}${+ignoreCase}${source}`;
      let required = requirements.get(key);
      if (required === undefined) {
        if (requirements.size >= MOST_PATTERNS) requirements.clear();
        required = requiredBy(source, unicode, ignoreCase);
        if (!required?.every((parts) => parts.length)) required = null;
        requirements.set(key, required);
      }
      return required === null || isMet(factsOf(text), required);
    } catch {
      return true; // Such as for lack of memory. The engine decides.
    }
  }

  // The engine tries a sticky copy at each place in turn. A global one finds the same separators.
  function splitAt(regex, text) {
    const finder = new NativeRegExp(regex.source, `${regex.flags.replace(/[gy]/g, "")}g`);
    const parts = [];
    let start = 0;
    for (let found; (found = finder.exec(text)); start = finder.lastIndex) {
      if (found[0] === "") return split.call(regex, text);
      parts.push(text.slice(start, found.index));
      for (let group = 1; group < found.length; group++) parts.push(found[group]);
    }
    parts.push(text.slice(start));
    return parts;
  }

  // The engine makes a new string, of 40 bytes, each time that it gives a character.
  function* sharedCharacters(text) {
    const latin = [];
    const others = new Map();
    for (let at = 0; at < text.length; at++) {
      const code = text.charCodeAt(at);
      if (code < 256) {
        yield (latin[code] ??= text[at]);
      } else {
        const point = text.codePointAt(at);
        if (point > 0xffff) at++;
        yield others.get(point) ?? others.set(point, String.fromCodePoint(point)).get(point);
      }
    }
  }

  function sharedUnits(text) {
    const seen = new Map();
    const units = [];
    for (let at = 0; at < text.length; at++) {
      const unit = text[at];
      units[at] = seen.get(unit) ?? seen.set(unit, unit).get(unit);
    }
    return units;
  }

  function extend(prototype, methods) {
    for (const name of Reflect.ownKeys(methods)) {
      Object.defineProperty(prototype, name, { value: methods[name], ...HIDDEN });
    }
  }

  extend(RegExp.prototype, {
    test(text) {
      return (!isLong(text) || mayMatch(this, text)) && test.call(this, text);
    },
    [Symbol.match](text) {
      return !isLong(text) || mayMatch(this, text) ? match.call(this, text) : null;
    },
    [Symbol.matchAll](text) {
      return matchAll.call(this, !isLong(text) || mayMatch(this, text) ? text : "");
    },
    [Symbol.replace](text, replacement) {
      return !isLong(text) || mayMatch(this, text) ? replace.call(this, text, replacement) : text;
    },
    [Symbol.search](text) {
      return !isLong(text) || mayMatch(this, text) ? search.call(this, text) : -1;
    },
    [Symbol.split](text, limit) {
      const isPlain = isLong(text) && limit === undefined && isOrdinary(this);
      return isPlain ? splitAt(this, text) : split.call(this, text, limit);
    },
  });

  extend(String.prototype, {
    [Symbol.iterator]() {
      return typeof this === "string" && this.length >= HUGE ? sharedCharacters(this) : characters.call(this);
    },
    split(separator, limit) {
      const isHuge = separator === "" && limit === undefined && typeof this === "string" && this.length >= HUGE;
      return isHuge ? sharedUnits(this) : splitText.call(this, separator, limit);
    },
    // ASCII is in every normal form, and combines only with what follows it.
    normalize(form = "NFC") {
      if (!isLong(this)) return normalize.call(this, form);
      normalize.call("", form); // Throws for an unknown form.
      const finder = /[^\0-\x7f][^]{0,255}[^\0-\x7f]*/g;
      const parts = [];
      let done = 0;
      for (let found; (found = finder.exec(this)); done = finder.lastIndex) {
        const start = Math.max(done, found.index - 1);
        parts.push(this.slice(done, start), normalize.call(this.slice(start, finder.lastIndex), form));
      }
      return parts.join("") + this.slice(done);
    },
  });
})
