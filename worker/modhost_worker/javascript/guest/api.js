// `$`. Its methods send their arguments as written; the host folds and checks them.
import { log } from "./console.js";
import { elementsFor } from "./elements.js";
import { abortError, describe } from "./errors.js";
import { Answer, openPromise, openStream } from "./stream.js";
import { reportCallback } from "./timers.js";
import { encode } from "./values.js";
import { close, expect, mod, outbox, quote, step } from "./wire.js";

const { freeze } = Object;
const UNANSWERED = new Set(["ui.log", "ui.toast", "ui.status", "ui.notice", "ui.invalidate"]);
const quotedNames = new Map();

export const NO_API = freeze({});
export let api = NO_API;

export function buildApi(calls) {
  const nouns = new Map();
  for (const name of [...calls, "ui.resolve"]) {
    const [noun, member] = name.split(".");
    nouns.set(noun, { ...nouns.get(noun), [member]: method(name) });
  }
  nouns.set("plugin", { ...nouns.get("plugin"), name: mod.name, root: mod.root });
  api = freeze(Object.fromEntries([...nouns].map(([noun, members]) => [noun, freeze(members)])));
}

/** The function behind `$.noun.method`. */
export function method(name) {
  if (UNANSWERED.has(name)) return (...items) => tell(name, items);
  switch (name) {
    case "ui.resolve":
      return (e) => elementsFor(e?.surface);
    case "clock.after":
    case "clock.every":
      return (ms, callback) => schedule(name, ms, callback);
    case "process.spawn":
      return (...items) => call(name, items, openStream());
    case "store.set":
      return async (key, value, options) => call(name, [key, storable(name, value), options]);
    case "store.compareAndSet":
      return async (key, expected, value, options) =>
        call(name, [key, storable(name, expected ?? null), storable(name, value), options]);
    case "state.set":
      return async (ref, value, options) => call(name, [ref, defined(name, value), options]);
    default:
      return (...items) => call(name, items);
  }
}

function defined(name, value) {
  if (value !== undefined) return value;
  throw new TypeError(`${mod.name}: $.${name}: the value must be JSON data; null is allowed`);
}

const storable = (name, value) => JSON.parse(defined(name, JSON.stringify(value)));

function dropAbsent(items) {
  while (items.length && items[items.length - 1] === undefined) items.length--;
  return items;
}

const argumentsText = (items) => encode(dropAbsent(items));

function send(id, name, text) {
  if (!quotedNames.has(name)) quotedNames.set(name, quote(name));
  outbox.push(`["call",${step.run},${id},${quotedNames.get(name)},${text}]`);
}

function tell(name, items) {
  try {
    send(0, name, argumentsText(items));
  } catch (error) {
    log("warning", `$.${name} dropped: ${describe(error).message}`);
  }
}

/** Take the `signal` option out of the arguments, since it stays behind. */
function takeSignal(items) {
  const last = dropAbsent(items).length - 1;
  if (typeof items[last] !== "object") return undefined;
  if (!(items[last]?.signal instanceof AbortSignal)) return undefined;
  const { signal, ...rest } = items[last];
  items[last] = Object.keys(rest).length ? rest : undefined;
  return signal;
}

/** Send a call. The answer is a promise, unless the caller opens a stream for it. */
export function call(name, items, { answer, feed } = openPromise()) {
  try {
    const signal = takeSignal(items);
    if (signal?.aborted) throw aborted(name, signal);
    const text = argumentsText(items);
    feed.id = expect(new Answer(signal ? abortable(feed, name, signal) : feed));
    send(feed.id, name, text);
  } catch (error) {
    feed.reject(error);
  }
  return answer;
}

function abortable(feed, name, signal) {
  const abort = () => {
    close(feed.id);
    feed.reject(aborted(name, signal));
  };
  const ending = (settle) => (outcome) => {
    signal.removeEventListener("abort", abort);
    settle(outcome);
  };
  signal.addEventListener("abort", abort);
  return { chunk: feed.chunk, resolve: ending(feed.resolve), reject: ending(feed.reject) };
}

function aborted(name, { reason }) {
  return reason?.name === "AbortError" ? reason : abortError(`${mod.name}: $.${name} was aborted`);
}

/** Each wait is a call, so that hooks hear it. A refused one ends the timer. */
function schedule(name, ms, callback) {
  if (!(Number.isFinite(ms) && ms >= 0) || typeof callback !== "function") {
    throw new TypeError(`${mod.name}: $.${name} takes milliseconds, 0 or more, and a function`);
  }
  const repeats = name === "clock.every";
  const text = encode([repeats ? Math.max(ms, 1) : ms]);
  let id;
  const wait = () => send((id = expect(waiter)), name, text);
  const waiter = {
    resolve() {
      if (repeats) wait();
      new Promise((resolve) => resolve(callback())).catch(reportCallback);
    },
    reject: (error) => log("debug", `$.${name} ended: ${error.message}`),
  };
  wait();
  return freeze({ cancel: () => close(id) });
}
