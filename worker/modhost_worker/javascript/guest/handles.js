// Functions stay in the mod, and the host gets a number. It is random, since other mods see it.
import { randomInteger } from "./random.js";
import { mod } from "./wire.js";

const MAX_DRAWINGS = 1024;
const MAX_UNDRAWN = 20_000; // As many as one tree has nodes.

const methods = new Map(); // The members of added nouns, which last as long as the mod.
const drawings = new Map(); // From a site to the handlers of its last two drawings, oldest first.
let undrawn = new Map(); // Handlers made or sent since a drawing was last finished.

export function lend(body) {
  const handle = randomInteger() || 1;
  methods.set(handle, body);
  return handle;
}

function setBounded(map, key, value, limit) {
  map.delete(key);
  map.set(key, value);
  if (map.size > limit) map.delete(map.keys().next().value);
}

/** The `press` of an element. `body` takes the name of a handler's prop, and the event. */
export function lendHandlers(body) {
  const handle = randomInteger() || 1;
  const plugin = mod.name;
  // An element may be kept and drawn again, long after its first drawing was dropped.
  const toJSON = () => {
    setBounded(undrawn, handle, body, MAX_UNDRAWN);
    return { plugin, handle };
  };
  return Object.freeze(Object.defineProperty(toJSON(), "toJSON", { value: toJSON }));
}

/** A hook has drawn. Its previous drawing is kept too, as a press may already be on its way. */
export function keepDrawing(hookIndex, { surface, component, requestId }) {
  const site = JSON.stringify([hookIndex, surface, component, requestId]);
  const previous = drawings.get(site)?.[0];
  if (!undrawn.size && !previous?.size) {
    drawings.delete(site);
    return;
  }
  setBounded(drawings, site, [undrawn, previous], MAX_DRAWINGS);
  undrawn = new Map();
}

export function functionOf(handle) {
  if (methods.has(handle)) return methods.get(handle);
  const holder = [undrawn, ...drawings.values()].flat().find((bodies) => bodies?.has(handle));
  if (holder) return holder.get(handle);
  throw new Error(`${mod.name}: that element is no longer drawn`);
}
