// Deep equality, in the three strengths that `expect` has.

const LOOSE = "loose";
export const STRICT = "strict";
export const SUBSET = "subset";

/** Stands inside an expected value, and matches by a rule. */
export class Asymmetric {
  constructor(text, matches) {
    this.text = text;
    this.matches = matches;
  }
}

export const isObject = (value) => typeof value === "object" && value !== null;
const tagOf = (value) => Object.prototype.toString.call(value);

// `search` ignores the position that a global RegExp remembers.
export const fits = (string, pattern) =>
  pattern instanceof RegExp ? string.search(pattern) >= 0 : string.includes(pattern);

export function equals(actual, expected, mode = LOOSE, above = []) {
  if (expected instanceof Asymmetric) return expected.matches(actual);
  if (Object.is(actual, expected)) return true;
  if (!isObject(actual) || !isObject(expected)) return false;
  if (above.some(([left, right]) => left === actual && right === expected)) return true;
  const path = [...above, [actual, expected]];
  const same = (left, right) => equals(left, right, mode, path);

  if (mode === SUBSET && tagOf(expected) === "[object Object]") {
    return hasFields(actual, expected, same);
  }
  if (tagOf(actual) !== tagOf(expected)) return false;
  if (mode === STRICT && Object.getPrototypeOf(actual) !== Object.getPrototypeOf(expected)) {
    return false;
  }
  return sameContent(actual, expected, same) ?? sameFields(actual, expected, same, mode);
}

/** A field expected to be undefined may be missing, since undefined never crosses a boundary. */
export function hasFields(actual, expected, same) {
  return Object.keys(expected).every((key) => same(actual[key], expected[key]));
}

/** Undefined for an object that holds nothing but its fields. */
function sameContent(actual, expected, same) {
  if (actual instanceof ArrayBuffer) return same(new Uint8Array(actual), new Uint8Array(expected));
  if (Array.isArray(actual) || ArrayBuffer.isView(actual)) {
    const differs = (item, index) => !same(item, expected[index]);
    return actual.length === expected.length && actual.findIndex(differs) < 0;
  }
  if (actual instanceof Set || actual instanceof Map) {
    return actual.size === expected.size && pairOff([...actual], [...expected], same);
  }
  if ([Date, Number, String, Boolean].some((type) => actual instanceof type)) {
    return Object.is(actual.valueOf(), expected.valueOf());
  }
  if ([RegExp, Error, URL, URLSearchParams].some((type) => actual instanceof type)) {
    return String(actual) === String(expected);
  }
  return undefined;
}

function pairOff(unpaired, wanted, same) {
  return wanted.every((item) => {
    const index = unpaired.findIndex((other) => same(other, item));
    return index >= 0 && unpaired.splice(index, 1);
  });
}

function sameFields(actual, expected, same, mode) {
  const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
  const keys = new Set([...Object.keys(actual), ...Object.keys(expected)]);
  return [...keys].every(
    (key) =>
      (mode !== STRICT || Object.hasOwn(actual, key) === Object.hasOwn(expected, key)) &&
      same(own(actual, key), own(expected, key)),
  );
}
