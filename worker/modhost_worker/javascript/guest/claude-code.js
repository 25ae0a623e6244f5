// The `claude-code` module: conveniences over `$.state`.

const { freeze } = Object;
const MAX_ATTEMPTS = 64;
const memos = new WeakMap(); // From each derived value to its last {value, version}.

const isAtom = (source) => source.ref !== undefined;
const refOf = (source) => (isAtom(source) ? source.ref : source);
const address = ({ plugin, key }, id) => freeze({ plugin, key, ...(id !== undefined && { id }) });

/** Every reader gets the same initial value, so none may change it. */
function shareable(value) {
  if (typeof value === "object" && value !== null && !Object.isFrozen(value)) {
    Object.values(freeze(value)).forEach(shareable);
  }
  return value;
}

export function atom(ref, initial, { shape } = {}) {
  const tag = shape !== undefined && { shape };
  return freeze({ ref: address(ref, ref.id), initial: shareable(initial), ...tag });
}

export function derive(sources, compute) {
  const derived = freeze({ sources: freeze([...sources]), compute });
  memos.set(derived, {});
  return derived;
}

export function memberOf(family, e) {
  const ref = address(refOf(family), e.requestId);
  return isAtom(family) ? freeze({ ...family, ref }) : ref;
}

/** A source's value, and a `version` that differs whenever the value may. */
async function look($, source) {
  if (memos.has(source)) return lookDerived($, source);
  const { value: stored, version } = await $.state.get(refOf(source));
  if (!isAtom(source)) return { value: stored, version };
  let value = stored;
  if (source.shape !== undefined) value = stored?.shape === source.shape ? stored.value : undefined;
  return { value: value === undefined ? source.initial : value, version };
}

async function lookDerived($, derived) {
  const inputs = await Promise.all(derived.sources.map((source) => look($, source)));
  const version = `(${inputs.map((input) => input.version)})`;
  if (memos.get(derived).version !== version) {
    memos.set(derived, { value: derived.compute(...inputs.map((input) => input.value)), version });
  }
  return memos.get(derived);
}

export const read = async ($, source) => (await look($, source)).value;

export async function update($, target, change) {
  if (memos.has(target)) throw new TypeError("update() cannot write a derived value");
  const { shape } = target;
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const { value: current, version } = await look($, target);
    const value = change(current);
    const stored = shape === undefined ? value : { shape, value };
    const { isSet } = await $.state.set(refOf(target), stored, { ifVersion: version });
    if (isSet) return value;
  }
  throw new Error(`update() gave up: the value changed under it ${MAX_ATTEMPTS} times`);
}
