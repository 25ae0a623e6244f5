// The table that `engine.create` hooks build, to and from the form that travels.
import { api, method } from "./api.js";
import { lend } from "./handles.js";
import { mod } from "./wire.js";

const { entries, fromEntries } = Object;
const imported = new WeakMap(); // From a function made here to {name, mark}.

const mapValues = (object, change) =>
  fromEntries(entries(object).map(([key, value]) => [key, change(value, key)]));

export function importTable(marks) {
  const table = mapValues(marks, (members, noun) =>
    mapValues(members, (mark, member) => {
      const name = `${noun}.${member}`;
      const body = method(name);
      imported.set(body, { name, mark });
      return body;
    }),
  );
  // These are no calls, so the host does not list them, and they must not spread into an answer.
  if (table.ui && !table.ui.resolve) {
    Object.defineProperty(table.ui, "resolve", { value: api.ui.resolve });
  }
  if (!table.plugin) Object.defineProperty(table, "plugin", { value: api.plugin });
  return table;
}

export function exportTable(table) {
  return mapValues(checked(table, "the table"), (members, noun) =>
    mapValues(checked(members, `$.${noun}`), (body, member) => {
      const name = `${noun}.${member}`;
      const origin = imported.get(body);
      if (origin?.name === name) return origin.mark;
      if (typeof body === "function") return lend(body.bind(members));
      throw new TypeError(`${mod.name}: engine.create: $.${name} must be a function`);
    }),
  );
}

function checked(value, what) {
  if (typeof value === "object" && value !== null) return value;
  throw new TypeError(`${mod.name}: engine.create: ${what} must be an object`);
}
