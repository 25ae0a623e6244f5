// Dates from text, as Node reads them. Beyond the strict ISO form the engine takes an offset for
// a year, as in "2024-03-09 10:05:06-0500", and gives NaN for "2024-03-09 10:05Z".
(function (host) {
  "use strict";
  const MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split(" ");
  const HOURS_EAST = new Map(Object.entries({
    z: 0, ut: 0, utc: 0, gmt: 0, edt: -4, est: -5, cdt: -5, cst: -6, mdt: -6, mst: -7, pdt: -7, pst: -8,
  }));
  const ISO_DAY = /^(\d{4}|(?!-0{6})[+-]\d{6})(?!\d)(?:-(0[1-9]|1[0-2])(?!\d)(?:-(0[1-9]|[12]\d|3[01])(?!\d))?)?/;
  const ISO_TIME = /^t(\d\d):(\d\d)(?::(\d\d)(?:\.(\d+))?)?(?:z|([+-])([01]\d|2[0-3]):?([0-5]\d))?$/i;
  const TOKEN = /\d+|[^\0-@\s]+|\s+|\([^()]*(?:\([^()]*\)[^()]*)*\)?|[^]/g;
  const CYCLE_MS = 146_097 * 86_400_000; // The calendar repeats every 400 years.
  const NativeDate = Date;
  const { UTC } = Date;
  const { construct } = Reflect;

  const isNumber = (token = "") => token >= "0" && token < ":";
  const milliseconds = (digits = "") => +digits.slice(0, 3).padEnd(3, "0");

  function timeOf([year, month = 1, day = 1], [hour = 0, minute = 0, second = 0, ms = 0], minutesEast) {
    const isClock = hour < 24 ? minute < 60 && second < 60 : hour === 24 && minute + second + ms === 0;
    if (!isClock || month < 1 || month > 12 || day < 1 || day > 31) return NaN;
    const cycles = year >= 0 && year < 100 ? 1 : 0; // `UTC` would add 1900 to such a year.
    return UTC(year + 400 * cycles, month - 1, day, hour, minute - minutesEast, second, ms) - cycles * CYCLE_MS;
  }

  // Numbers are month, day and year, unless the first can only be a year.
  function ordered([first, second = 1, third = 1], namedMonth) {
    const isYearFirst = first < 1 || first > 31;
    let [year, month, day] = isYearFirst ? [first, second, third] : [third, first, second];
    if (namedMonth) [year, month, day] = isYearFirst ? [first, namedMonth, second] : [second, namedMonth, first];
    return [year < 0 || year > 99 ? year : year + (year < 50 ? 2000 : 1900), month, day];
  }

  // `day` has the numbers that came before `text`. Words before the first number are ignored.
  function parseLoosely(text, day) {
    const tokens = text.toLowerCase().match(TOKEN) ?? [];
    const time = [];
    let [at, hasNumber] = [0, day.length > 0];
    let namedMonth, half, sign, hoursOff, minutesOff;
    const skip = (token) => tokens[at] === token && ++at;
    const fitsTime = (number) => time.length > 0 && time.length < 4 && number < (time.length < 3 ? 60 : 1000);

    function endTime(...numbers) {
      for (const number of [...numbers, 0, 0]) if (time.length < 4) time.push(number);
    }

    // Each of these gives whether the text can still be a date.
    function readNumber(number) {
      hasNumber = true;
      if (skip(":")) {
        if (skip(":")) return time.push(number, 0) === 2;
        skip(".");
        return time.push(number) <= 4;
      }
      if (skip(".") && fitsTime(number)) {
        if (!isNumber(tokens[at])) return false;
        endTime(number, milliseconds(tokens[at++]));
      } else if (hoursOff !== undefined && minutesOff === undefined && number < 60) {
        minutesOff = number;
      } else if (fitsTime(number)) {
        endTime(number);
        return /^(?:\s+|[z+-]|)$/.test(tokens[at] ?? "");
      } else {
        skip("-");
        return day.push(number) <= 3;
      }
      return true;
    }

    function readWord(word) {
      if ((word === "am" || word === "pm") && time.length) {
        half = word === "am" ? 0 : 12;
      } else if (MONTHS.includes(word.slice(0, 3))) {
        namedMonth = MONTHS.indexOf(word.slice(0, 3)) + 1;
        skip("-");
      } else if (HOURS_EAST.has(word) && hasNumber) {
        [sign, hoursOff, minutesOff] = [-1, -HOURS_EAST.get(word), 0];
      } else {
        return !hasNumber && !isNumber(tokens[at]);
      }
      return true;
    }

    function readMark(mark) {
      if (mark !== "+" && mark !== "-") return mark !== ")" || !hasNumber;
      if (!time.length && !(hoursOff === 0 && minutesOff === 0)) return !hasNumber;
      const digits = isNumber(tokens[at]) ? tokens[at++] : "";
      [sign, hoursOff, minutesOff, hasNumber] = [mark === "-" ? -1 : 1, +digits, undefined, true];
      if (tokens[at] === ":") return true;
      [hoursOff, minutesOff] = digits.length > 2 ? [+digits.slice(0, -2), +digits.slice(-2)] : [+digits, 0];
      return digits.length > 0 && digits.length <= 4;
    }

    while (at < tokens.length) {
      const token = tokens[at++];
      const isWord = token >= "A" && token.trim() !== "";
      if (!(isNumber(token) ? readNumber(+token) : isWord ? readWord(token) : readMark(token))) return NaN;
    }
    if (!day.length || (half !== undefined && time[0] > 12)) return NaN;
    if (half !== undefined) time[0] = (time[0] % 12) + half;
    return timeOf(ordered(day, namedMonth), time, sign ? sign * (60 * hoursOff + (minutesOff ?? 0)) : 0);
  }

  function parse(written) {
    const text = `${written}`;
    const [start = "", ...numbers] = ISO_DAY.exec(text) ?? [];
    const day = numbers.filter(Boolean).map(Number);
    const rest = text.slice(start.length);
    if (start && !rest) return timeOf(day, [], 0);
    const found = start && ISO_TIME.exec(rest);
    if (!found) return parseLoosely(start && day.length < 3 ? rest.replace(/^-/, "") : rest, day);
    const [, hour, minute, second = 0, fraction, sign, hoursOff = 0, minutesOff = 0] = found;
    const minutesEast = (sign === "-" ? -1 : 1) * (60 * hoursOff + +minutesOff);
    return timeOf(day, [+hour, +minute, +second, milliseconds(fraction)], minutesEast);
  }

  const value = new Proxy(NativeDate, {
    construct(_, items, target) {
      const isText = items.length === 1 && typeof items[0] === "string";
      return construct(NativeDate, isText ? [parse(items[0])] : items, target);
    },
  });
  host.extend(NativeDate, { parse });
  host.extend(NativeDate.prototype, { constructor: value });
  host.extend(globalThis, { Date: value });
})
