// `on`, and the table of hooks that it builds.
import { compileMatcher, describeMatcher } from "./matcher.js";
import { selects } from "./next.js";
import { serialize } from "./values.js";
import { mod, outbox, step } from "./wire.js";

const PLAN = /^[^(]*\(\/\*plan ([0-3]) ([\w,?]*)\*\//;
const textOf = Function.prototype.toString;

export const hooks = [];
let isRegistering = false;

// Written out when the step ends, so that it includes a `.catch` chained on after the `on`.
const table = { toString: () => `["hooks",[${hooks.map(specOf).join()}]]` };

function specOf({ selector, generator, handler, fields }) {
  const read = fields ? `,"fields":${serialize(fields)}` : "";
  return `{${selector},"generator":${generator},"catches":${handler !== undefined}${read}}`;
}

/** Read the note that prepare/plans.py left in a hook. The runtime itself reads a drawing's event. */
function planOf(pattern, body) {
  const [, tails, names = "?"] = PLAN.exec(textOf.call(body)) ?? [];
  const isWhole = names === "?" || selects(pattern, "ui.render");
  const fields = isWhole ? null : names.split(",").filter(Boolean);
  return { onlyTails: tails === "1", someTails: tails === "2", loops: tails === "3", fields };
}

function announceHooks() {
  if (!outbox.includes(table)) outbox.push(table);
}

const isGenerator = (body) => body[Symbol.toStringTag] === "AsyncGeneratorFunction";

function checkTime(what) {
  if (isRegistering || step.hookRun?.context.event === "session.start") return;
  throw new Error(`${mod.name}: ${what} works only in register or a running session.start hook`);
}

export function on(pattern, ...rest) {
  checkTime("on()");
  const [matcher, body] = rest.length < 2 ? [undefined, rest[0]] : rest;
  if (typeof pattern !== "string" || typeof body !== "function") {
    throw new TypeError(`${mod.name}: on() takes an event name, a matcher if any, and a function`);
  }
  const hook = {
    pattern,
    selector: `"pattern":${serialize(pattern)},"matcher":${matcherText(pattern, matcher)}`,
    matches: matcher === undefined ? () => true : compileMatcher(matcher),
    body,
    generator: isGenerator(body),
    handler: undefined,
    ...planOf(pattern, body),
  };
  hooks.push(hook);
  if (!isRegistering) announceHooks();
  return Object.freeze({ catch: (handler) => addHandler(hook, pattern, handler) });
}

function matcherText(pattern, matcher) {
  if (matcher === undefined) return "null";
  const path = `${mod.name}: on("${pattern}"): matcher`;
  if (Object.prototype.toString.call(matcher) !== "[object Object]") {
    throw new TypeError(`${path} must be an object, such as { tool: "Bash" }`);
  }
  return serialize(describeMatcher(matcher, path));
}

function addHandler(hook, pattern, handler) {
  checkTime(".catch()");
  const where = `${mod.name}: on("${pattern}").catch()`;
  if (typeof handler !== "function") throw new TypeError(`${where} takes a function`);
  if (hook.handler) throw new TypeError(`${where} can be called only once`);
  if (pattern === "engine.create") throw new TypeError(`${where} is not allowed on this event`);
  hook.handler = handler;
  if (!isRegistering) announceHooks();
}

/** Start an empty table, which `on` may fill until `closeTable`. */
export function openTable() {
  hooks.length = 0;
  isRegistering = true;
}

export function closeTable() {
  isRegistering = false;
  announceHooks();
}
