// Errors from the host, and a mod's errors on their way to it.
import { mod } from "./wire.js";

const MAX_MESSAGE_CHARS = 4096;
const NULL_THROWN = "null, or out of memory (see Limits.memory_bytes)";
const FRAME = /^\s+at (?:.*? \((.+):(\d+):\d+\)|(.+):(\d+):\d+)$/gm;
const CLASSES = new Map([TypeError, RangeError, SyntaxError].map((type) => [type.name, type]));

/** Rejections of work that was called off, which are no fault of whoever ignores them. */
export const excused = new WeakSet();

function revive({ name, message, code }) {
  const error = new (CLASSES.get(name) ?? Error)(message);
  if (error.name !== name) {
    Object.defineProperty(error, "name", { value: name, writable: true, configurable: true });
  }
  if (code) error.code = code;
  return error;
}

export function rejectionOf(report) {
  const error = revive(report);
  if (report.name === "AbortError") excused.add(error);
  return error;
}

export const abortError = (message) => revive({ name: "AbortError", message });

/** {name, message, where} of anything that can be thrown. */
export function describe(thrown) {
  try {
    // With no memory left for an error, the engine throws null.
    if (thrown === null) return { name: "Error", message: NULL_THROWN, where: "" };
    const isError = typeof thrown?.message === "string";
    return {
      name: isError ? String(thrown.name ?? "Error").slice(0, 100) : "Error",
      message: (isError ? thrown.message : String(thrown)).slice(0, MAX_MESSAGE_CHARS),
      where: locate(thrown?.stack),
    };
  } catch {
    return { name: "Error", message: "a value that cannot be shown", where: "" };
  }
}

export function summarize(thrown) {
  const { name, message, where } = describe(thrown);
  return `${name}: ${message}${where && ` (${where})`}`;
}

/** The innermost frame that is in the mod, as "file:line" of its source. */
function locate(stack) {
  if (typeof stack !== "string") return "";
  for (const match of stack.matchAll(FRAME)) {
    const file = match[1] ?? match[3];
    const line = match[2] ?? match[4];
    if (mod.files.has(file)) return `${file}:${mod.lines[file]?.[line - 1] || line}`;
  }
  return "";
}
