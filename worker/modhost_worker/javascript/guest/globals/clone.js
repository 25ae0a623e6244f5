// structuredClone.
(function (host) {
  "use strict";
  const ERRORS = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
  const BOXES = [Boolean, Number, String, BigInt];
  const HIDDEN = { writable: true, configurable: true };

  function refuse(what) {
    throw new DOMException(`${what} could not be cloned.`, "DataCloneError");
  }

  // Returns the copy of a value that cannot be part of a cycle, or undefined for any other.
  function cloneLeaf(value, seen) {
    if (value instanceof Date) return new Date(value.getTime());
    if (value instanceof RegExp) return new RegExp(value.source, value.flags);
    if (value instanceof ArrayBuffer) return value.slice(0);
    if (value instanceof DOMException) return new DOMException(value.message, value.name);
    if (ArrayBuffer.isView(value)) {
      const View = globalThis[value[Symbol.toStringTag]];
      return new View(clone(value.buffer, seen), value.byteOffset, value.length ?? value.byteLength);
    }
    if (BOXES.some((Box) => value instanceof Box)) return Object(value.valueOf());
  }

  function emptyLike(value) {
    if (Array.isArray(value)) return new Array(value.length);
    if (value instanceof Map) return new Map();
    if (value instanceof Set) return new Set();
    if (value instanceof Error) {
      const Kind = ERRORS.find((kind) => kind.name === value.name) ?? Error;
      return Object.defineProperty(new Kind(value.message), "stack", { value: value.stack, ...HIDDEN });
    }
    // What is left with a tag has state that cannot be reached: a Promise, a WeakMap, a URL.
    const tag = value[Symbol.toStringTag];
    return tag !== undefined && tag in globalThis ? refuse(`#<${tag}>`) : {};
  }

  function fill(copy, value, seen) {
    if (copy instanceof Map) {
      for (const [key, item] of value) copy.set(clone(key, seen), clone(item, seen));
    } else if (copy instanceof Set) {
      for (const item of value) copy.add(clone(item, seen));
    } else if (copy instanceof Error) {
      if (!Object.hasOwn(value, "cause")) return;
      Object.defineProperty(copy, "cause", { value: clone(value.cause, seen), ...HIDDEN });
    } else {
      for (const key of Object.keys(value)) {
        const item = clone(value[key], seen);
        if (key !== "__proto__") copy[key] = item;
        else Object.defineProperty(copy, key, { value: item, enumerable: true, ...HIDDEN });
      }
    }
  }

  function clone(value, seen) {
    if (typeof value === "function" || typeof value === "symbol") refuse(`A ${typeof value}`);
    if (typeof value !== "object" || value === null) return value;
    if (seen.has(value)) return seen.get(value);
    const plain = Object.getPrototypeOf(value) === Object.prototype;
    const leaf = plain || Array.isArray(value) ? undefined : cloneLeaf(value, seen);
    const copy = leaf ?? (plain ? {} : emptyLike(value));
    seen.set(value, copy);
    if (!leaf) fill(copy, value, seen);
    return copy;
  }

  function structuredClone(value, options) {
    if (arguments.length === 0) throw new TypeError("structuredClone needs a value");
    const copy = clone(value, new Map());
    for (const buffer of options?.transfer ?? []) buffer.transfer(0);
    return copy;
  }

  host.extend(globalThis, { structuredClone });
})
