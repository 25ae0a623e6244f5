// Quicker ways through long texts, with the same results.
(function (host) {
  "use strict";
  const LONG = 512;
  const HUGE = 400_000; // Where a string for each character would take a good part of the memory.
  const MANY = 100_000; // Where a match for each character would.
  const BATCH = 20_000; // Matches.
  const SPLIT_BY_SEARCHING = 16;
  const NativeRegExp = RegExp;
  const { directly, extend, mended, searchMethods } = host;
  const { exec, [Symbol.match]: match, [Symbol.replace]: replace, [Symbol.split]: split } = RegExp.prototype;
  const { normalize, split: splitText, [Symbol.iterator]: characters } = String.prototype;
  const { getPrototypeOf } = Object;

  const isLong = (text, least = LONG) => typeof text === "string" && text.length >= least;
  const isOrdinary = (regex) => getPrototypeOf(regex) === NativeRegExp.prototype && regex.exec === searchMethods.exec;
  const isFreshSearch = (regex, text) => isLong(text) && isOrdinary(regex) && regex.lastIndex === 0 && !regex.sticky;

  // The engine tries a sticky copy at each place in turn. A global one finds the same separators.
  function splitAt(regex, text) {
    const finder = new NativeRegExp(mended(regex).source, `${regex.flags.replace(/[gy]/g, "")}g`);
    const find = isLong(text) && !directly(finder) ? searchMethods.exec : exec;
    const parts = [];
    let start = 0;
    for (let found; (found = find.call(finder, text)); start = finder.lastIndex) {
      if (found[0] === "") return split.call(regex, text);
      parts.push(text.slice(start, found.index));
      for (let group = 1; group < found.length; group++) parts.push(found[group]);
    }
    parts.push(text.slice(start));
    return parts;
  }

  // The engine collects every match, at 300 bytes each, before it replaces any. So it is shown a
  // stand-in for the pattern, which finds only a batch of them each time.
  function replaceInBatches(regex, text, replacement) {
    const finder = new NativeRegExp(mended(regex));
    const find = directly(finder) ? exec : searchMethods.exec;
    const parts = [];
    let [done, end, from, left] = [0, 0, 0, 0];
    const standIn = {
      flags: regex.flags,
      global: true,
      unicode: regex.unicode,
      lastIndex: 0,
      exec() {
        if (left < BATCH) from = this.lastIndex; // The engine has moved it past an empty match.
        if (left-- === 0) return null;
        finder.lastIndex = from;
        const found = find.call(finder, text);
        if (found) this.lastIndex = end = finder.lastIndex;
        return found;
      },
    };
    for (;; done = end) {
      left = BATCH;
      const whole = replace.call(standIn, text, replacement);
      if (left >= 0) return parts.join("") + whole.slice(done);
      // A slice alone would keep the whole of each batch's text alive.
      parts.push([whole.slice(done, whole.length - text.length + end), ""].join(""));
    }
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

  extend(RegExp.prototype, {
    ...searchMethods,
    [Symbol.match](text) {
      return match.call((isFreshSearch(this, text) && directly(this)) || this, text);
    },
    [Symbol.replace](text, replacement) {
      if (!isFreshSearch(this, text)) return replace.call(this, text, replacement);
      // With no match the engine would copy the text, and what is known of it would be lost.
      const regex = directly(this) ?? (this.exec(text) && this);
      if (!regex) return text;
      const onlyDeletes = replacement === "" && regex !== this; // The engine then keeps no matches.
      if (text.length < MANY || !this.global || onlyDeletes) return replace.call(regex, text, replacement);
      this.lastIndex = 0;
      return replaceInBatches(this, text, replacement);
    },
    [Symbol.split](text, limit) {
      const isPlain = isLong(text, SPLIT_BY_SEARCHING) && limit === undefined && isOrdinary(this);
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
