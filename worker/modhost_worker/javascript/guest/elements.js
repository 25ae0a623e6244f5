// Drawings: the element constructors, and what JSX compiles to.
import { lendHandlers } from "./handles.js";

const { entries, freeze, fromEntries, keys } = Object;
const TYPES =
  "Box Text Button Input Select Link Code Markdown Progress Svg Raster Image Client Shader";
const LACKING = {
  terminal: "Svg Shader",
  desktop: "Raster Image",
  vscode: "Raster Image Client Shader",
  mobile: "Raster Image Client",
};

// What a handler takes before the event itself.
const LEADING = { onInput: "value", onSubmit: "value", onSelect: "value", onLinkPress: "link" };

function flatten(children, flat = []) {
  for (const child of children) {
    if (Array.isArray(child)) flatten(child, flat);
    else if (typeof child === "number") flat.push(String(child));
    else if (child !== null && child !== undefined && typeof child !== "boolean") flat.push(child);
  }
  return flat;
}

function element(type, given, extraChildren) {
  const props = {};
  const handlers = new Map();
  let children = flatten([given?.children, extraChildren]);
  for (const [name, value] of entries(given ?? {})) {
    if (typeof value === "function" && /^on[A-Z]/.test(name)) handlers.set(name, value);
    else if (value !== undefined && name !== "children") props[name] = value;
  }
  if (type === "Button") {
    const isText = children.length && children.every((child) => typeof child === "string");
    if (props.label === undefined && isText) {
      props.label = children.join("");
      children = [];
    }
    if (props.label !== undefined) props.key ??= props.label;
  }
  const node = { type };
  if (keys(props).length) node.props = freeze(props);
  if (children.length) node.children = freeze(children);
  if (handlers.size) node.press = pressOf(handlers);
  return freeze(node);
}

function pressOf(handlers) {
  return lendHandlers(async (name, e) => {
    await handlers.get(name)?.(...(name in LEADING ? [e[LEADING[name]], e] : [e]));
  });
}

const ELEMENTS = freeze(
  fromEntries(
    TYPES.split(" ").map((type) => [type, (props, ...rest) => element(type, props, rest)]),
  ),
);

export const Fragment = (props) => element("Box", { flexDirection: "column" }, props?.children);

/** Every surface's table has every name. An element that the surface lacks is a fragment there. */
const TABLES = new Map(
  entries(LACKING).map(([surface, types]) => {
    const standIns = fromEntries(types.split(" ").map((type) => [type, Fragment]));
    return [surface, freeze({ ...ELEMENTS, ...standIns })];
  }),
);

export const elementsFor = (surface) => TABLES.get(surface) ?? ELEMENTS;

export function h(type, props, ...children) {
  if (typeof type === "string") return element(type, props, children);
  if (typeof type !== "function") {
    throw new TypeError(`a JSX tag is ${String(type)}; take elements from $.ui.resolve(e)`);
  }
  return type(children.length ? { ...props, children } : { ...props });
}
