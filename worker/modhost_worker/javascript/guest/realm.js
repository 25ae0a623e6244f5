// The globals that a mod finds, and those that it does not.
import { console } from "./console.js";
import { kernelsOf } from "./kernels.js";
import { Fragment, h } from "./elements.js";
import { random, randomBytes } from "./random.js";
import { timers } from "./timers.js";

const MISSING = ["queueMicrotask", "WeakRef", "FinalizationRegistry", "SharedArrayBuffer"];
const HIDDEN = { writable: true, configurable: true, enumerable: false };

/** Milliseconds since the mod was loaded. */
export const monotonic = performance.now.bind(performance);
const wallClock = Date.now;
let timeOrigin;

/** `monotonic`, for a value that the mod sees. Reading the time of day tells the worker so. */
export function elapsed() {
  wallClock();
  return monotonic();
}

const define = (target, name, value) => Object.defineProperty(target, name, { ...HIDDEN, value });

function extend(prototype, methods) {
  for (const name of Reflect.ownKeys(methods)) define(prototype, name, methods[name]);
}

/** A cache that starts over when it is full. It is asked with a key, and how to make its value. */
function newCache(most) {
  const kept = new Map();
  return (key, make) => {
    if (!kept.has(key)) {
      if (kept.size >= most) kept.clear();
      kept.set(key, make(key));
    }
    return kept.get(key);
  };
}

export function furnish(files, runKernel) {
  const performance = {
    now: () => elapsed(),
    // Found on first use, since a load that reads a clock cannot be cloned.
    get timeOrigin() {
      return (timeOrigin ??= Math.round(wallClock() - monotonic()));
    },
  };
  const globals = { ...timers, console, h, Fragment, performance };
  for (const [name, value] of Object.entries(globals)) define(globalThis, name, value);
  define(Math, "random", random);
  Error.stackTraceLimit = 50;

  const host = {
    extend,
    newCache,
    randomBytes,
    kernels: kernelsOf(runKernel),
    zoneIndex: files.get("/zones.json"),
    zoneData: files.get("/zones"),
  };
  const scripts = [...files.keys()].filter((name) => name.startsWith("/globals/"));
  for (const name of scripts.sort()) {
    (0, eval)(files.get(name))(host);
    files.delete(name);
  }

  for (const name of MISSING) delete globalThis[name];
  forbidCodeFromStrings();
  refuseLastMatch();
  defuseProtoSetter();
}

/** The engine keeps no last match. Left undefined, `RegExp.$1` would pass for a harmless text. */
function refuseLastMatch() {
  const names = "$1 $2 $3 $4 $5 $6 $7 $8 $9 $_ $& $+ $` $' input lastMatch lastParen leftContext rightContext";
  for (const name of names.split(" ")) {
    const get = () => {
      throw new TypeError(`RegExp.${name} is not available here; read the result of exec or match`);
    };
    Object.defineProperty(RegExp, name, { get, configurable: true });
  }
}

function forbidCodeFromStrings() {
  function refuser(name) {
    const refuse = function () {
      throw new EvalError("a mod cannot make code from strings");
    };
    return Object.defineProperty(refuse, "name", { value: name });
  }
  for (const sample of [() => {}, async () => {}, function* () {}, async function* () {}]) {
    const prototype = Object.getPrototypeOf(sample);
    const constructor = refuser(prototype.constructor.name);
    constructor.prototype = prototype; // So that `instanceof` still works.
    define(prototype, "constructor", constructor);
  }
  define(globalThis, "Function", Function.prototype.constructor);
  define(globalThis, "eval", refuser("eval"));
}

/** Copying an event key by key must keep a key named `__proto__`, and change no prototype. */
function defuseProtoSetter() {
  Object.defineProperty(Object.prototype, "__proto__", {
    set(value) {
      if (typeof this === "function") Object.setPrototypeOf(this, value);
      else Object.defineProperty(this, "__proto__", { ...HIDDEN, enumerable: true, value });
    },
  });
}
