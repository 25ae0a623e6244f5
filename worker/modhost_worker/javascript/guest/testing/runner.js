// Declaring tests, and running each when the host says so.
import { describe as describeError } from "../errors.js";
import { lend } from "../handles.js";
import { step } from "../wire.js";
import { engineFor } from "./engine.js";
import { Trial, request } from "./trial.js";

const TIERS = ["prepend", "user", "append", "builtin"];
const METHOD = /^(async\s+)?(?!function\b|async\b)(?:[\w$]+|"[^"]*"|'[^']*')\s*\(/;

const file = { tier: undefined, groups: [], tests: [], isDeclared: false };

function checkTime(what) {
  if (file.isDeclared) throw new Error(`${what} works only while the file loads, not in a test`);
}

export function tier(name) {
  checkTime("tier()");
  if (!TIERS.includes(name)) throw new TypeError(`tier() takes one of ${TIERS.join(", ")}`);
  if (file.tier) throw new Error("tier() can be called only once in a file");
  file.tier = name;
}

export function describe(name, body) {
  checkTime("describe()");
  file.groups.push(name);
  try {
    body();
  } finally {
    file.groups.pop();
  }
}

export function test(name, ...rest) {
  checkTime("test()");
  const [options, body] = typeof rest[0] === "function" ? [{}, rest[0]] : rest;
  if (typeof body !== "function") {
    throw new TypeError(`test("${name}") takes a name, options if any, and a function`);
  }
  const { timeoutMs, plugins = [], options: values } = options ?? {};
  const title = [...file.groups, name].join(" > ").toWellFormed();
  const spec = { title, timeoutMs, options: values, plugins: plugins.map(inline) };
  file.tests.push({ body, spec });
}

/** An inline mod is loaded from its text, so it closes over nothing. */
function inline({ name, tier, register }) {
  if (typeof register !== "function") {
    throw new TypeError(`the inline plugin "${name}" needs a register function`);
  }
  const text = String(register).replace(METHOD, "$1function (");
  return { name, tier, source: `export const register = ${text};` };
}

/** Tell the host what the file declared, once its top level has run. */
export function declare(run) {
  file.isDeclared = true;
  const tests = file.tests.map(({ spec }) => spec);
  return request(run, "declare", { tier: file.tier, handle: lend(runTest), tests });
}

/** Resolves to why the test failed, if it did. */
async function runTest(index) {
  const trial = new Trial(step.run);
  try {
    const { body } = file.tests[index];
    // The host answers at the deadline. Until then this also keeps a patient test from idling.
    await Promise.race([trial.request("deadline", null), body(engineFor(trial), trial.on)]);
    return undefined;
  } catch (error) {
    const { name, message, where } = describeError(error);
    return `${name}: ${message}${where && `\nat ${where}`}`.toWellFormed();
  } finally {
    trial.end();
  }
}
