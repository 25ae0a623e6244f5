// Errors from the host, and a mod's errors on their way to it.
import { locate, tracebackOf } from "./stacks.js";

const MAX_MESSAGE_CHARS = 4096;
const NULL_THROWN = "null, or out of memory (see Limits.memory_bytes)";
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

/** One line, and the traceback if there is more to say. */
export function summarize(thrown) {
  const { name, message, where } = describe(thrown);
  const traceback = tracebackOf(thrown);
  const hasMore = traceback.split("\n").length > message.split("\n").length + 1;
  return `${name}: ${message}${where && ` (${where})`}${hasMore ? `\n${traceback}` : ""}`;
}
