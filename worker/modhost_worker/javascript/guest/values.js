// Values on their way in and out. Only plain data crosses, and none is silently altered.
import { mod, step } from "./wire.js";

const { freeze, keys, values } = Object;
const { isArray } = Array;
const { parse, stringify } = JSON;
const MAX_DEPTH = 200; // Above any Limits.message_depth, which the host applies.

export const decode = (text) => (text === undefined ? undefined : parse(text));

export const decodeFrozen = (text) => freezeTree(parse(text));

/** For fresh data, in which nothing is shared. */
export function freezeTree(tree) {
  const items = isArray(tree) ? tree : values(tree);
  for (let index = items.length; index--;) {
    const item = items[index];
    if (typeof item === "object" && item !== null) freezeTree(item);
  }
  return freeze(tree);
}

class Misfit {
  path = "";

  constructor(what, remedy) {
    this.what = what;
    this.remedy = remedy;
  }
}

/** JSON text, or a TypeError. With `isText`, which is for people, lone surrogates are replaced. */
export function serialize(value, isText = false) {
  try {
    return write(value, MAX_DEPTH, isText) ?? "null";
  } catch (error) {
    if (!(error instanceof Misfit)) throw error;
    const where = `the value${error.path.slice(0, 100)}`;
    throw new TypeError(`${mod.name}: ${where} ${error.what}; ${error.remedy}`, { cause: error });
  }
}

function write(value, depthLeft, isText) {
  switch (typeof value) {
    case "string":
      if (value.isWellFormed()) return stringify(value);
      if (isText) return stringify(value.toWellFormed());
      throw new Misfit("holds a lone surrogate", "mend it with toWellFormed()");
    case "object":
      if (value === null) return "null";
      if (depthLeft === 0) throw new Misfit("is nested too deeply, or holds itself", "flatten it");
      if (typeof value.toJSON === "function") return write(value.toJSON(), depthLeft - 1, isText);
      return (isArray(value) ? writeArray : writeObject)(value, depthLeft - 1, isText);
    case "number":
      if (value <= 9007199254740991 && value >= -9007199254740991) return `${value}`;
      // Written as digits, it would be taken for an integer that the host cannot keep exact.
      if (Number.isFinite(value)) return value.toExponential();
      throw new Misfit(`is ${value}, which JSON cannot hold`, "send null or a string");
    case "boolean":
      return value ? "true" : "false";
    case "undefined":
      return undefined;
    default:
      throw new Misfit(`is a ${typeof value}`, "only plain data can leave a mod");
  }
}

function writeArray(array, depthLeft, isText) {
  const parts = [];
  let index = 0;
  try {
    for (; index < array.length; index++) {
      parts[index] = write(array[index], depthLeft, isText) ?? "null";
    }
  } catch (error) {
    throw within(`[${index}]`, error);
  }
  return "[" + parts.join() + "]";
}

function writeObject(object, depthLeft, isText) {
  const names = keys(object);
  const parts = [];
  let index = 0;
  try {
    for (; index < names.length; index++) {
      const text = write(object[names[index]], depthLeft, isText);
      if (text !== undefined) parts.push(write(names[index], 0, isText) + ":" + text);
    }
  } catch (error) {
    throw within(`.${names[index]}`, error);
  }
  return "{" + parts.join() + "}";
}

function within(place, error) {
  if (error instanceof Misfit) error.path = place + error.path;
  return error;
}

/** Count a text against what one step may send, or throw a RangeError. */
export function admit(text) {
  const room = mod.messageBytes - step.valueBytes;
  // A character is three bytes at most, so the count is rarely worth making.
  const bytes = text.length * 3 <= room || text.length > room ? text.length : utf8Bytes(text);
  if (bytes > room) {
    const others = step.valueBytes ? ", with the others sent at the same time," : "";
    const limit = `Limits.message_bytes, which is ${mod.messageBytes}`;
    throw new RangeError(`${mod.name}: a value of ${bytes} bytes${others} is past ${limit}`);
  }
  step.valueBytes += bytes;
  return text;
}

function utf8Bytes(text) {
  let bytes = text.length;
  for (let index = text.length; index--;) {
    const unit = text.charCodeAt(index);
    if (unit > 0x7f) bytes += unit < 0x800 || unit >> 11 === 0x1b ? 1 : 2; // 0x1b: half of a pair.
  }
  return bytes;
}

export const encode = (value, isText) => admit(serialize(value, isText));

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
