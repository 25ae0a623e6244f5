// `expect`, and its matchers.
import { Asymmetric, STRICT, SUBSET, equals, fits, hasFields, isObject } from "./equality.js";
import { show } from "./show.js";

class AssertionError extends Error {}
AssertionError.prototype.name = "AssertionError";

/** The value is of a kind that the matcher cannot judge, so `.not` fails too. */
class Unfit {
  constructor(wanted) {
    this.wanted = wanted;
  }
}

function need(isFit, wanted) {
  if (!isFit) throw new Unfit(wanted);
}

function text(value) {
  need(typeof value === "string", "a string");
  return value;
}

function items(value) {
  need(typeof value?.[Symbol.iterator] === "function", "a string or an iterable");
  return [...value];
}

function amount(value) {
  need(typeof value === "number" || typeof value === "bigint", "a number");
  return value;
}

function hasProperty(value, path, ...expected) {
  for (const key of Array.isArray(path) ? path : path.replace(/\[(\d+)]/g, ".$1").split(".")) {
    if (value === undefined || value === null || !(key in Object(value))) return false;
    value = value[key];
  }
  return !expected.length || equals(value, expected[0]);
}

class Thrown {
  constructor(error) {
    this.error = error;
  }
}

function attempt(action) {
  need(typeof action === "function", "a function");
  try {
    return action();
  } catch (error) {
    return new Thrown(error);
  }
}

function threw(outcome, expected) {
  if (!(outcome instanceof Thrown)) return false;
  const { error } = outcome;
  const message = String(error?.message ?? error);
  if (expected === undefined) return true;
  if (typeof expected === "function") return error instanceof expected;
  if (expected instanceof Asymmetric) return expected.matches(error);
  if (typeof expected === "string" || expected instanceof RegExp) return fits(message, expected);
  return equals(message, expected.message);
}

const MATCHERS = {
  toBe: Object.is,
  toEqual: (value, expected) => equals(value, expected),
  toStrictEqual: (value, expected) => equals(value, expected, STRICT),
  toMatchObject: (value, expected) => equals(value, expected, SUBSET),
  toContain: (value, item) => (typeof value === "string" ? value : items(value)).includes(item),
  toContainEqual: (value, item) => items(value).some((each) => equals(each, item)),
  toHaveLength: (value, length) => value?.length === length,
  toHaveProperty: hasProperty,
  toBeUndefined: (value) => value === undefined,
  toBeDefined: (value) => value !== undefined,
  toBeNull: (value) => value === null,
  toBeNaN: Number.isNaN,
  toBeTruthy: Boolean,
  toBeFalsy: (value) => !value,
  toBeGreaterThan: (value, bound) => amount(value) > bound,
  toBeGreaterThanOrEqual: (value, bound) => amount(value) >= bound,
  toBeLessThan: (value, bound) => amount(value) < bound,
  toBeLessThanOrEqual: (value, bound) => amount(value) <= bound,
  toMatch: (value, pattern) => fits(text(value), pattern),
  toStartWith: (value, prefix) => text(value).startsWith(prefix),
  toEndWith: (value, suffix) => text(value).endsWith(suffix),
  toBeInstanceOf: (value, type) => value instanceof type,
  toThrow: threw,
};

class Expectation {
  #value;
  #message;
  #isNegated;
  #settling; // "resolves" or "rejects", if the value is a promise.

  constructor(value, message, isNegated = false, settling = undefined) {
    this.#value = value;
    this.#message = message;
    this.#isNegated = isNegated;
    this.#settling = settling;
  }

  get not() {
    return new Expectation(this.#value, this.#message, !this.#isNegated, this.#settling);
  }

  get resolves() {
    return new Expectation(this.#value, this.#message, this.#isNegated, "resolves");
  }

  get rejects() {
    return new Expectation(this.#value, this.#message, this.#isNegated, "rejects");
  }

  static {
    for (const name of Object.keys(MATCHERS)) {
      this.prototype[name] = function (...expected) {
        if (this.#settling) return this.#checkSettled(name, expected);
        return this.#check(name, this.#value, expected);
      };
    }
  }

  async #checkSettled(name, expected) {
    const [{ status, value, reason }] = await Promise.allSettled([this.#value]);
    const isRejected = status === "rejected";
    if (isRejected !== (this.#settling === "rejects")) {
      const how = isRejected ? `rejected with ${show(reason)}` : `resolved to ${show(value)}`;
      throw this.#failure(name, [], `a promise that ${how}`);
    }
    if (name === "toThrow") this.#check(name, isRejected ? new Thrown(reason) : value, expected);
    else this.#check(name, isRejected ? reason : value, expected);
  }

  #check(name, value, expected) {
    let remark = "";
    try {
      const mustCall = name === "toThrow" && (!this.#settling || typeof value === "function");
      if (mustCall) value = attempt(value);
      if (MATCHERS[name](value, ...expected) !== this.#isNegated) return;
    } catch (error) {
      if (!(error instanceof Unfit)) throw error;
      remark = `, which is not ${error.wanted}`;
    }
    if (value instanceof Thrown) throw this.#failure(name, expected, show(value.error));
    const received = name === "toThrow" && !remark ? "no error" : show(value) + remark;
    throw this.#failure(name, expected, received);
  }

  #failure(name, expected, received) {
    const not = this.#isNegated && "not";
    const lines = [
      this.#message,
      `${["expect(received)", this.#settling, not, name].filter(Boolean).join(".")}()`,
      expected.length && `Expected: ${not ? "not " : ""}${expected.map(show).join(", ")}`,
      `Received: ${received}`,
    ];
    return new AssertionError(lines.filter(Boolean).join("\n"));
  }
}

export const expect = (value, message) => new Expectation(value, message);

const RULES = {
  any: (value, type) => value !== undefined && value !== null && isA(value, type),
  anything: (value) => value !== undefined && value !== null,
  stringContaining: (value, part) => typeof value === "string" && value.includes(part),
  stringMatching: (value, pattern) => typeof value === "string" && fits(value, new RegExp(pattern)),
  objectContaining: (value, fields) => isObject(value) && hasFields(value, fields, equals),
  arrayContaining: (value, wanted) =>
    Array.isArray(value) && wanted.every((item) => value.some((each) => equals(each, item))),
};

const isA = (value, type) => (type === Object ? isObject(value) : Object(value) instanceof type);

for (const [name, rule] of Object.entries(RULES)) {
  expect[name] = (...given) =>
    new Asymmetric(`expect.${name}(${given.map(show)})`, (value) => rule(value, ...given));
}
