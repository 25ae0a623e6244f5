// Values as they read in a failure.
import { Asymmetric, isObject } from "./equality.js";

const MAX_DEPTH = 8;
const MAX_CHARS = 1500;

export function show(value) {
  const text = write(value, []);
  return text.length > MAX_CHARS ? `${text.slice(0, MAX_CHARS)}…` : text;
}

function write(value, above) {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return `[function ${value.name}]`;
  if (!isObject(value)) return Object.is(value, -0) ? "-0" : String(value);
  if (value instanceof Asymmetric) return value.text;
  if (value instanceof Error || value instanceof RegExp) return String(value);
  if (value instanceof Date) return `Date(${value.toJSON()})`;
  if (above.includes(value)) return "[circular]";
  if (above.length === MAX_DEPTH) return "…";
  const inner = (item) => write(item, [...above, value]);
  const kind = value.constructor?.name;
  const label = [undefined, "Object", "Array"].includes(kind) ? "" : `${kind} `;
  if ([Array, Set, Map].some((type) => value instanceof type) || ArrayBuffer.isView(value)) {
    return `${label}[${Array.from(value, inner).join(", ")}]`;
  }
  const fields = Object.entries(value).map(([key, item]) => `${key}: ${inner(item)}`);
  return label + (fields.length ? `{ ${fields.join(", ")} }` : "{}");
}
