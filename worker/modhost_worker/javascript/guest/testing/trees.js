// Reading a drawn tree.
import { fits } from "./equality.js";

const SHOWN_PROPS = { Markdown: "text", Code: "source", Input: "value" };
const KEYLESS = new Set(["Text", "Link", "Code", "Progress", "Svg", "Shader"]);
const BAR_CELLS = 20;

/** The elements, in document order. */
export function elementsOf(node, found = []) {
  if (typeof node === "string") return found;
  found.push(node);
  for (const child of node.children ?? []) elementsOf(child, found);
  return found;
}

function shownText(node) {
  if (typeof node === "string") return node;
  const { type, props = {}, children = [] } = node;
  if (type === "Link") return (props.label ?? props.href) + children.map(shownText).join("");
  if (children.length) return children.map(shownText).join("");
  if (type === "Progress") return [props.label, figureOf(props)].filter(Boolean).join(" ");
  return props[SHOWN_PROPS[type] ?? "label"] ?? "";
}

export function search(tree, { type, key, text } = {}) {
  return elementsOf(tree)
    .filter((node) => type === undefined || node.type === type)
    .filter((node) => key === undefined || node.props?.key === key)
    .filter((node) => text === undefined || fits(shownText(node), text))
    .map((node) => {
      const { props = {}, children = [] } = withoutListKeys(node);
      return { type: node.type, key: node.props?.key, props, text: shownText(node), children };
    });
}

/** The tree as Claude Code gives it, where some elements keep no key. A query still finds one. */
export function withoutListKeys(node) {
  if (typeof node === "string") return node;
  const copy = { ...node };
  if (node.children) copy.children = node.children.map(withoutListKeys);
  if (KEYLESS.has(node.type) && node.props) {
    copy.props = { ...node.props };
    delete copy.props.key;
    if (!Object.keys(copy.props).length) delete copy.props;
  }
  return copy;
}

const shareOf = ({ value = 0, max = 1 }) => Math.min(Math.max(value / max || 0, 0), 1);

function figureOf(props) {
  if (props.valueText !== undefined || props.value === undefined) return props.valueText;
  return `${Math.round(shareOf(props) * 100)}%`;
}

/** The tree for a surface that has no progress bar of its own. */
export function withoutProgress(node) {
  if (node.type === "Progress") return { ...node, ...progressAsText(node.props ?? {}) };
  return node.children ? { ...node, children: node.children.map(withoutProgress) } : node;
}

function progressAsText(props) {
  const { key, label, color } = props;
  const bar = "█".repeat(Math.round(shareOf(props) * BAR_CELLS)).padEnd(BAR_CELLS, "░");
  const children = [label, bar, figureOf(props)].filter(Boolean).map((text) => ({
    type: "Text",
    ...(text === bar && color && { props: { color } }),
    children: [text],
  }));
  return { type: "Box", props: { ...(key !== undefined && { key }), gap: 1 }, children };
}
