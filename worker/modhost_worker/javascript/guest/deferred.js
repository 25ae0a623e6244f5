// An event's large arrays and objects, which are decoded when they are first looked at.
// Each is a proxy, since a getter would show in the descriptors of the object that holds it.
import { decode, freezeTree, knownTexts } from "./values.js";

const { create, defineProperty, freeze, hasOwn, keys, setPrototypeOf } = Object;
const { isArray } = Array;
const FIELD = { __proto__: null, enumerable: true, configurable: true };

/** A proxy's handler inherits these until its target is filled, and then has no traps at all. */
const TRAPS = create(null);
for (const name of Object.getOwnPropertyNames(Reflect)) {
  const forward = Reflect[name];
  TRAPS[name] = function (target, ...rest) {
    fill(target, decode(this.text));
    setPrototypeOf(this, null);
    return forward(target, ...rest);
  };
}

function fill(target, content) {
  freezeTree(content);
  if (isArray(content)) {
    for (let index = 0; index < content.length; index++) target[index] = content[index];
  } else {
    for (const key of keys(content)) {
      defineProperty(target, key, { __proto__: FIELD, value: content[key] });
    }
  }
  freeze(target);
}

function defer(text) {
  const value = new Proxy(text[0] === "[" ? [] : {}, { __proto__: TRAPS, text });
  knownTexts.set(value, text);
  return value;
}

/** Fill in the blanks that outline.py left in an event, and freeze it. */
export function assemble(object, outline, texts) {
  for (const key of keys(object)) {
    const member = object[key];
    const part = hasOwn(outline, key) ? outline[key] : undefined;
    if (isArray(part)) object[key] = defer(texts.slice(part[0], part[1]));
    else if (part) assemble(member, part, texts);
    else if (typeof member === "object" && member !== null) freezeTree(member);
  }
  return freeze(object);
}
