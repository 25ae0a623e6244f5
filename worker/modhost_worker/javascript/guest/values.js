// Values on their way in and out. Only plain data crosses, and only half an emoji is altered.
import { mod, step } from "./wire.js";

const { freeze, getPrototypeOf, keys, values } = Object;
const { InternalError } = globalThis;
const { isArray } = Array;
const { parse, stringify } = JSON;
const MAX_DEPTH = 200; // Above any Limits.message_depth, which the host applies.
const LARGE_CHARS = 1 << 16;
const FEW_PARTS = 64;
const OMITTED = "";

/** From a deeply frozen value to the text that it came as. */
export const knownTexts = new WeakMap();

let utf8Bytes;

export function useByteCounter(counter) {
  utf8Bytes = counter;
}

export function decode(text) {
  try {
    return text === undefined ? undefined : parse(text);
  } catch (error) {
    // With no memory left for an error, the engine throws null.
    throw error ?? new InternalError("out of memory");
  }
}

export const decodeFrozen = (text) => freezeTree(decode(text));

/** For fresh data, in which nothing is shared. */
export function freezeTree(tree) {
  const items = isArray(tree) ? tree : values(tree);
  for (let index = items.length; index--;) {
    const item = items[index];
    if (typeof item === "object" && item !== null) freezeTree(item);
  }
  return freeze(tree);
}

/** A copy of fresh data that shares its strings, or undefined if it has more than a few parts. */
export function copyOfFew(data) {
  let left = FEW_PARTS;
  const copy = (part) => {
    if (typeof part !== "object" || part === null) return part;
    if (isArray(part) && part.length > left) left = -1;
    const names = left < 0 ? [] : keys(part);
    if ((left -= names.length) < 0) return undefined;
    return { prototype: getPrototypeOf(part), length: part.length, names, parts: values(part).map(copy) };
  };
  const made = copy(data);
  return left < 0 ? undefined : made;
}

/** Whether `data` is still as it was when `copyOfFew` gave this. */
export function isSame(data, copy) {
  if (typeof copy !== "object" || copy === null) return data === copy;
  if (typeof data !== "object" || data === null || typeof data.toJSON === "function") return false;
  const names = keys(data);
  return (
    getPrototypeOf(data) === copy.prototype &&
    (!isArray(data) || data.length === copy.length) &&
    names.length === copy.names.length &&
    names.every((name, index) => name === copy.names[index] && isSame(data[name], copy.parts[index]))
  );
}

class InvalidValue {
  path = "";

  constructor(what, remedy) {
    this.what = what;
    this.remedy = remedy;
  }
}

/** JSON text, or a TypeError. A lone surrogate, which `slice` leaves behind, becomes U+FFFD. */
export function serialize(value) {
  try {
    return (vet(value, MAX_DEPTH) ?? stringify(value)) || "null";
  } catch (error) {
    if (!(error instanceof InvalidValue)) throw error;
    const where = `the value${error.path.slice(0, 100)}`;
    throw new TypeError(`${mod.name}: ${where} ${error.what}; ${error.remedy}`, { cause: error });
  }
}

/**
 * Check a value. `stringify` is much faster than we are, so this gives undefined for whatever
 * that would write correctly, and the text only for the rest.
 */
function vet(value, depthLeft) {
  switch (typeof value) {
    case "string":
      return value.isWellFormed() ? undefined : stringify(value.toWellFormed());
    case "object": {
      if (value === null) return undefined;
      if (depthLeft === 0) throw new InvalidValue("is nested too deeply, or holds itself", "flatten it");
      const text = knownTexts.get(value);
      if (text !== undefined) return text;
      if (typeof value.toJSON !== "function") {
        return (isArray(value) ? vetArray : vetObject)(value, depthLeft - 1);
      }
      const standIn = value.toJSON();
      return vet(standIn, depthLeft - 1) ?? stringify(standIn) ?? OMITTED;
    }
    case "number":
      if (value <= 9007199254740991 && value >= -9007199254740991) return undefined;
      // Written as digits, it would be taken for an integer that the host cannot keep exact.
      if (Number.isFinite(value)) return value.toExponential();
      throw new InvalidValue(`is ${value}, which JSON cannot hold`, "send null or a string");
    case "boolean":
    case "undefined":
      return undefined;
    default:
      throw new InvalidValue(`is a ${typeof value}`, "only plain data can leave a mod");
  }
}

function vetArray(array, depthLeft) {
  const { length } = array;
  let texts;
  let index = 0;
  try {
    for (; index < length; index++) {
      const text = vet(array[index], depthLeft);
      if (text !== undefined) (texts ??= new Map()).set(index, text);
    }
  } catch (error) {
    throw within(`[${index}]`, error);
  }
  if (texts === undefined) return undefined;
  const parts = [];
  for (index = 0; index < length; index++) {
    parts[index] = (texts.get(index) ?? stringify(array[index])) || "null";
  }
  return "[" + parts.join() + "]";
}

function vetObject(object, depthLeft) {
  const names = keys(object);
  let texts;
  let name;
  try {
    for (let index = 0; index < names.length; index++) {
      name = names[index];
      const text = vet(object[name], depthLeft);
      if (text !== undefined || !name.isWellFormed()) {
        (texts ??= new Map()).set(name, memberText(object, name, text));
      }
    }
  } catch (error) {
    throw within(`.${name}`, error);
  }
  if (texts === undefined) return undefined;
  const parts = names.map((each) => texts.get(each) ?? memberText(object, each));
  return "{" + parts.filter(Boolean).join() + "}";
}

function memberText(object, name, vetted) {
  const text = vetted ?? stringify(object[name]);
  return text ? (vet(name, 0) ?? stringify(name)) + ":" + text : OMITTED;
}

function within(place, error) {
  if (error instanceof InvalidValue) error.path = place + error.path;
  return error;
}

/** Count a text against what one step may send, or throw a RangeError. */
export function admit(text) {
  const room = mod.messageBytes - step.valueBytes;
  let bytes = text.length;
  if (bytes <= room) {
    if (bytes > LARGE_CHARS) checkRoom(bytes);
    // A character is three bytes at most, so the count is rarely worth making.
    if (bytes * 3 > room) bytes = utf8Bytes(text);
  }
  if (bytes > room) {
    const others = step.valueBytes ? ", with the others sent at the same time," : "";
    const limit = `Limits.message_bytes, which is ${mod.messageBytes}`;
    throw new RangeError(`${mod.name}: a value of ${bytes} bytes${others} is past ${limit}`);
  }
  step.valueBytes += bytes;
  return text;
}

/** A text is copied on its way out, where a lack of memory would be a crash. Here it throws. */
const checkRoom = (chars) => new ArrayBuffer(3 * chars);

export const encode = (value) => admit(serialize(value));

/** An op's `{value: undefined}`, in the form that travels. */
export function packEnvelope(result) {
  const isAbsent = result?.value === undefined && Object.hasOwn(result ?? {}, "value");
  return isAbsent && result.deny === undefined ? { ...result, value: null, isAbsent } : result;
}

export function unpackEnvelope(result) {
  if (result?.isAbsent === true) {
    delete result.isAbsent;
    result.value = undefined;
  }
  return result;
}
