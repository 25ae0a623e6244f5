// `console`, and the reports of errors that nothing caught.
import { excused, summarize } from "./errors.js";
import { outbox, quote, step } from "./wire.js";

const MAX_LINE_CHARS = 8192;
const MAX_STEP_CHARS = 32768;
const LINE_OVERHEAD_CHARS = 16;

export function log(level, text) {
  if (step.logChars > MAX_STEP_CHARS) return;
  const line = quote(text.length > MAX_LINE_CHARS ? `${text.slice(0, MAX_LINE_CHARS)}…` : text);
  outbox.push(`["log","${level}",${line}]`);
  step.logChars += Math.min(line.length, MAX_STEP_CHARS) + LINE_OVERHEAD_CHARS;
  if (step.logChars > MAX_STEP_CHARS) {
    outbox.push('["log","warning","too much output at once; the rest is dropped"]');
  }
}

function show(value) {
  try {
    if (value instanceof Error) return summarize(value);
    if (typeof value !== "object" || value instanceof RegExp) return String(value);
    return JSON.stringify(value instanceof Map || value instanceof Set ? [...value] : value);
  } catch {
    return "[object]";
  }
}

function format([first, ...rest]) {
  if (typeof first !== "string") return [first, ...rest].map(show).join(" ");
  const head = first.replace(/%[sdifoOj]/g, (mark) => (rest.length ? show(rest.shift()) : mark));
  return [head, ...rest.map(show)].join(" ");
}

const method =
  (level) =>
  (...items) => {
    if (step.logChars <= MAX_STEP_CHARS) log(level, items.length ? format(items) : "");
  };

export const console = {
  debug: method("debug"),
  log: method("info"),
  info: method("info"),
  warn: method("warning"),
  error: method("error"),
};

/** Rejected promises that have no handler yet, with their reasons. */
export const rejections = new Map();

/** The engine calls this when a promise is rejected with no handler, and if it then gets one. */
export function noteRejection(promise, reason, isHandled) {
  if (isHandled) rejections.delete(promise);
  else if (!excused.has(reason)) rejections.set(promise, reason);
}

export function reportRejections() {
  for (const reason of rejections.values()) {
    if (step.logChars <= MAX_STEP_CHARS) log("unhandled", summarize(reason));
  }
  rejections.clear();
}
