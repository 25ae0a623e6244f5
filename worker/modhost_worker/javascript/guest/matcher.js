// Matchers are tested here, since a mod's regular expression may run only in its own sandbox.

const { isArray } = Array;
const { entries, fromEntries, hasOwn } = Object;
const isObject = (value) => typeof value === "object" && value !== null;

/** The matcher as the host reads it. Throws a TypeError for what cannot be matched on. */
export function describeMatcher(node, path = "matcher") {
  if (node instanceof RegExp) {
    if (!node.global && !node.sticky) return { $regex: node.source };
    throw new TypeError(`${path} has the g or y flag, which makes it stateful; remove the flag`);
  }
  if (isArray(node)) return Array.from(node, (item, at) => describeMatcher(item, `${path}[${at}]`));
  if (isObject(node)) {
    const describe = ([key, item]) => [key, describeMatcher(item, `${path}.${key}`)];
    return fromEntries(entries(node).map(describe));
  }
  if (node === null || ["string", "number", "boolean"].includes(typeof node)) return node;
  const what = node === undefined ? "undefined" : `a ${typeof node}`;
  throw new TypeError(`${path} is ${what}; use a string, number, boolean, null or RegExp`);
}

/** A test of events, unaffected by later changes to `matcher`. */
export function compileMatcher(matcher) {
  return compileFields(entries(matcher).filter(([key, node]) => key !== "plugin" || node !== "*"));
}

function compile(node) {
  const holds = compileOne(node);
  const holdsAnywhere = (value) => (isArray(value) ? value.some(holdsAnywhere) : holds(value));
  return holdsAnywhere;
}

function compileOne(node) {
  if (node instanceof RegExp) {
    const pattern = new RegExp(node);
    return (value) => pattern.test(isObject(value) ? "[object Object]" : String(value));
  }
  if (isArray(node)) {
    const choices = node.map(compile);
    return (value) => choices.some((holds) => holds(value));
  }
  return isObject(node) ? compileFields(entries(node)) : (value) => value === node;
}

function compileFields(fields) {
  const tests = fields.map(([key, node]) => [key, compile(node)]);
  return (value) =>
    isObject(value) && tests.every(([key, holds]) => hasOwn(value, key) && holds(value[key]));
}
