// A mod's errors in terms of its author's files: no frames of the runtime, and none of a bundle.
import { mod } from "./wire.js";

const FRAME = /^\s+at (?:(.*?) \((.+):(\d+):(\d+)\)|(.+):(\d+):(\d+))$/gm;
const MAX_ERRORS = 8;
const MAX_HEADING_CHARS = 1000;
const MAX_TRACEBACK_CHARS = 12000;

/** The author's [file, line] for a place in a module. */
function originOf(file, compiledLine, column) {
  const line = mod.lines[file]?.[compiledLine - 1] || compiledLine;
  if (!Object.hasOwn(mod.maps, file)) return [file, line];
  if (typeof mod.maps[file] === "string") mod.maps[file] = JSON.parse(mod.maps[file]);
  const { sources, lines } = mod.maps[file];
  const places = lines[line - 1];
  if (!places?.length) return [file, line];
  let at = 0;
  while (at + 3 < places.length && places[at + 3] < column) at += 3;
  return [sources[places[at + 1]] ?? file, places[at + 2]];
}

/** The mod's frames, innermost first, as {name, place}. */
function framesOf(stack) {
  if (typeof stack !== "string") return [];
  return [...stack.matchAll(FRAME)].flatMap((match) => {
    const [file, line, column] = match[2] ? match.slice(2, 5) : match.slice(5);
    if (!mod.files.has(file)) return [];
    return { name: match[1] ?? "<anonymous>", place: originOf(file, +line, +column).join(":") };
  });
}

/** The innermost frame that the author wrote, or else the innermost, as "file:line". */
export function locate(stack) {
  const frames = framesOf(stack);
  return (frames.find(({ place }) => !place.includes("node_modules/")) ?? frames[0])?.place ?? "";
}

/** An error with its frames, then each of its causes with theirs. */
export function tracebackOf(thrown) {
  try {
    const errors = new Set([thrown]);
    const parts = [];
    for (const error of errors) {
      const heading = typeof error?.message === "string" ? `${error.name}: ${error.message}` : String(error);
      const frames = framesOf(error?.stack).map(({ name, place }) => `\n    at ${name} (${place})`);
      if (parts.push(heading.slice(0, MAX_HEADING_CHARS) + frames.join("")) === MAX_ERRORS) break;
      if (error?.cause !== undefined) errors.add(error.cause);
      if (error instanceof AggregateError) for (const each of error.errors) errors.add(each);
    }
    return parts.join("\nCaused by: ").slice(0, MAX_TRACEBACK_CHARS);
  } catch {
    return ""; // Such as for lack of memory. The failure itself must still be reported.
  }
}
