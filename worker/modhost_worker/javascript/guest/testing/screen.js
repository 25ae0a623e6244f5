// What a test has drawn, and a person's actions on it.
import { hooks } from "../hooks.js";
import { hasWaitingRuns } from "../runs.js";
import { mod } from "../wire.js";
import { elementsOf, search, withoutListKeys, withoutProgress } from "./trees.js";

const CLIENT_SURFACES = ["terminal", "desktop"];
const CLIENT_ACTS = ["key", "pointer", "post", "advance", "resize"];

async function refuseClients() {
  throw new Error("modhost does not run Client modules, so a test cannot read or drive one");
}

class Drawing {
  isLive = true;
  #trial;
  #epoch;
  #latest; // A promise of the tree.

  constructor(trial, e) {
    this.#trial = trial;
    this.e = e;
  }

  /** The tree, drawn again if it has gone stale or `props` are given. */
  async tree(props) {
    if (!this.isLive) throw new Error(`the ${this.e.component} drawing was unmounted`);
    if (props) {
      this.e = { ...this.e, props };
      this.#latest = this.#redraw();
    } else {
      const epoch = await this.#trial.epoch();
      if (epoch === this.#epoch) return this.#latest;
      this.#epoch = epoch;
      this.#latest = this.#trial.raise("ui.render", this.e);
    }
    return this.#latest;
  }

  async #redraw() {
    const [epoch, tree] = await this.#trial.redraw(this.e);
    this.#epoch = epoch;
    return tree;
  }

  isAt({ surface, component, requestId }) {
    const { e } = this;
    return e.surface === surface && e.component === component && e.requestId === requestId;
  }
}

export class Screen {
  #trial;
  #drawings = [];
  #minted = 0;

  constructor(trial) {
    this.#trial = trial;
  }

  async render(e) {
    return withoutListKeys(await this.#open(e).tree());
  }

  async mount({ plugin, surface, component, props = {}, requestId, viewport }) {
    if (surface === undefined) throw new TypeError("$.ui.mount needs a surface, such as terminal");
    const drawing = this.#open({ surface, component, requestId, viewport, props });
    await drawing.tree().catch((error) => {
      drawing.isLive = false;
      throw error;
    });
    return this.#handle(drawing, plugin);
  }

  press(target, among) {
    const { link } = target;
    return this.#act("ui.press", link ? "Markdown" : "Button", target, among, { link });
  }

  input(target, among) {
    const { kind = "submit", text } = target;
    return this.#act("ui.input", "Input", target, among, { kind, value: text });
  }

  select(target, among) {
    return this.#act("ui.select", "Select", target, among, { value: target.value });
  }

  #open(e) {
    const requestId = e.requestId ?? `drawing-${++this.#minted}`;
    const drawing = new Drawing(this.#trial, { ...e, requestId });
    this.#drawings = this.#drawings.filter((other) => other.isLive && !other.isAt(drawing.e));
    this.#drawings.push(drawing);
    return drawing;
  }

  #handle(drawing, plugin) {
    const { surface } = drawing.e;
    const drawn = async (scope) => {
      if (scope?.in !== undefined) await refuseClients();
      const tree = structuredClone(await drawing.tree());
      return surface === "mobile" ? tree : withoutProgress(tree);
    };
    const act = (name) => (target) =>
      this[name]({ ...target, plugin: target.plugin ?? plugin }, [drawing]);
    const clientActs = CLIENT_SURFACES.includes(surface) ? CLIENT_ACTS : [];
    return Object.freeze({
      ...Object.fromEntries(clientActs.map((name) => [name, refuseClients])),
      surface,
      drawn: async (scope) => withoutListKeys(await drawn(scope)),
      find: async (query) => search(await drawn(query), query)[0],
      findAll: async (query) => search(await drawn(query), query),
      press: act("press"),
      input: act("input"),
      select: act("select"),
      redraw: async (props) => void (await drawing.tree(props ?? drawing.e.props ?? {})),
      keepsBeneath: async () => keepsBeneath(await drawing.tree(), drawing.e),
      unmount: async () => void (drawing.isLive = false),
    });
  }

  async #act(event, type, target, among = this.#live(target), fields) {
    const { plugin, key } = target;
    const { drawing, element } = await locate(among, type, target);
    if (type === "Select" && !element.props.options.some(({ value }) => value === fields.value)) {
      throw new Error(`the Select "${key}" has no option "${fields.value}"`);
    }
    const { surface, component, requestId } = drawing.e;
    const e = { plugin, element: key, component, requestId, surface, ...fields };
    const result = await this.#unlessHeld(this.#trial.raise(event, e));
    await Promise.allSettled(this.#live({}).map((each) => each.tree()));
    return result;
  }

  /** A handler that waits for a stub, such as the mock clock, can go on only if the test does. */
  async #unlessHeld(acting) {
    let isDone = false;
    const done = () => (isDone = true);
    acting.then(done, done);
    await this.#trial.settle();
    if (isDone || !hasWaitingRuns()) return acting;
    acting.then(() => {}); // If it fails later, that is a rejection which nothing handled.
    return undefined;
  }

  #live({ surface, requestId }) {
    const fits = (wanted, actual) => wanted === undefined || wanted === actual;
    return this.#drawings.filter(
      ({ isLive, e }) => isLive && fits(surface, e.surface) && fits(requestId, e.requestId),
    );
  }
}

async function locate(drawings, type, { plugin, key }) {
  const found = [];
  for (const drawing of drawings) {
    const element = elementsOf(await drawing.tree()).find(
      (node) => node.type === type && node.props?.key === key && node.press?.plugin === plugin,
    );
    if (element) found.push({ drawing, element });
  }
  if (found.length === 1) return found[0];
  const what = `${type} of ${plugin} keyed "${key}"`;
  if (!found.length) throw new Error(`no ${what} is drawn`);
  throw new Error(`the ${what} is in several drawings; say which, by requestId or surface`);
}

function keepsBeneath(tree, e) {
  const isBeneath = ({ type, part }) => type === "engine" || part?.plugin === mod.name;
  const rows = e.component === "AbovePrompt" && !tree.part ? (tree.children ?? []) : [tree];
  if (rows.every((row) => elementsOf(row).some(isBeneath))) return true;
  if (!hooks.some((hook) => hook.pattern === "ui.render" && hook.matches(e))) return false;
  throw new Error("the test's own ui.render hook draws beneath this site; find what it drew");
}
