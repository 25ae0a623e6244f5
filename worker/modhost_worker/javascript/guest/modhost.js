// The `modhost` module: what this host offers beyond `claude-code`.

const SEAM = 4; // The characters on each side by which the place where two blocks meet is known.
const JOINED_CHARS = 4096;
const RESCANS = 4; // The characters of passed thinking that may be looked at again for each that comes.

/**
 * The chunks of `turn.step`, with text, thinking and structured output put through `rewrite`.
 *
 * The last `size` characters, and the word that they begin in, wait until more has come. So make
 * `size` as long as `rewrite` needs to recognise the start of a secret. It is called often, on
 * overlapping stretches, and must have no effects.
 *
 * An answer cannot wait for more thinking, so it overtakes the end of a thought, unless `finished`
 * says of that end that no match can go on from it.
 */
export async function* holdBack(chunks, rewrite, size = 100, finished) {
  const waiting = new Waiting(rewrite, size, finished);
  for await (const chunk of chunks) {
    if (!waiting.take(chunk)) yield chunk;
    else for (const shown of waiting.ready(chunk.kind === "stop")) yield shown;
  }
  yield* waiting.ready(true);
  return chunks.result;
}

/** The blocks and the other chunks that have yet to be shown, in their order. */
class Waiting {
  blocks = new Map();
  queue = [];
  passed = []; // Thinking that may go on, though it holds nothing up.
  came = { text: 0, thinking: 0, input: 0 }; // In characters.
  sinceThinking = 0;
  allowance = 0; // Taking up thinking spends it, so a long match costs linear time.
  isResting = false; // It is overspent, so new thinking joins `passed` unread.

  constructor(rewrite, size, finished) {
    Object.assign(this, { rewrite, size, finished });
  }

  /** False for a chunk that need not wait. */
  take(chunk) {
    const { kind, isAnswer } = chunk;
    const { queue } = this;
    const field = kind === "text" || kind === "thinking" ? "text" : isAnswer && "json";
    if (field) {
      if (chunk[field]) this.add(chunk, field);
      return true;
    }
    if (queue.length < 2 && !["tool", "input", "stop"].includes(kind)) return false;
    this.sinceThinking += chunk.json?.length ?? 0;
    const both = kind === "input" && queue.length > 0 && joined(queue.at(-1), chunk);
    if (both) queue[queue.length - 1] = both;
    else queue.push(chunk);
    return true;
  }

  add(chunk, field) {
    const { kind, index, [field]: { length } } = chunk;
    if (kind === "thinking") {
      this.allowance += RESCANS * (this.sinceThinking + length);
      this.isResting = this.allowance < 0 && this.passed.length > 0;
      if (!this.isResting) this.takeUpThinking();
    }
    this.sinceThinking = kind === "thinking" ? 0 : this.sinceThinking + length;
    const key = `${kind} ${index}`;
    if (!this.blocks.has(key)) this.blocks.set(key, new Block(kind, field, this.rewrite, this.size));
    const block = this.blocks.get(key);
    if (!block.isWaiting) this.queue.push(block);
    block.isWaiting = true;
    // Structured output goes on in no other block, so it awaits the end.
    if (field === "text") this.came[kind] += length;
    block.add(chunk, this.came[kind]);
  }

  takeUpThinking() {
    for (const block of this.passed) this.allowance -= block.held.length;
    if (this.passed.length) this.queue = this.passed.splice(0).concat(this.queue);
    this.isResting = false;
  }

  ready(ended) {
    if (ended) this.takeUpThinking();
    const shown = [];
    for (; this.queue.length; this.queue.shift()) {
      const first = this.queue[0];
      if (!(first instanceof Block)) shown.push(first);
      else if (first.kind === "thinking" && this.isResting) this.passed.push(first);
      else if (this.isOver(first, ended)) {
        // It may not overtake an earlier thought.
        if (first.kind === "thinking" && first.held && this.passed.length) this.passed.push(first);
        else {
          first.isWaiting = false;
          shown.push(...first.release());
        }
      } else if (first.kind === "thinking" && this.sinceThinking >= this.size) shown.push(...this.pass(first));
      else return shown.concat(first.showStart());
    }
    return shown;
  }

  /** A match may go on in the next block of its kind, whatever comes between them. */
  isOver(first, ended) {
    while (first.held) {
      if (!ended && this.came[first.kind] - first.grewAt < first.wanted()) return false;
      if (!first.takeMatchFrom(this.later(first))) break;
    }
    return true;
  }

  later(first) {
    const later = [];
    let wanted = first.wanted();
    for (const each of first.kind === "input" ? [] : this.queue) {
      if (!(each instanceof Block && each.mayContinue(first))) continue;
      later.push(each);
      if ((wanted -= each.held.length) <= 0) break;
    }
    return later;
  }

  /** Let what follows a thought be shown. */
  pass(thought) {
    thought.takeMatchFrom(this.later(thought));
    const thoughts = (this.passed = [...this.passed, thought]);
    // Only `true` counts, since an async function's promise would pass for a yes.
    if (this.finished?.(thoughts.map((each) => each.held).join("")) !== true) return [];
    this.passed = [thought];
    for (const each of thoughts) each.isWaiting = each === thought;
    return thoughts.flatMap((each) => each.release());
  }
}

/** Two pieces of a call's arguments as one, since thousands may wait behind a text. */
function joined(earlier, later) {
  if (earlier instanceof Block || earlier.kind !== later.kind || earlier.index !== later.index) return undefined;
  const json = earlier.json + later.json;
  return json.length < JOINED_CHARS ? { ...later, json } : undefined;
}

class Block {
  held = "";
  grewAt = 0; // How many characters of its kind had come by then.
  isWaiting = false; // In the queue, or passed.
  begun = false; // Whether any of it has been shown.
  released = ""; // What has been shown for the start of `held`.

  constructor(kind, field, rewrite, size) {
    Object.assign(this, { kind, field, size, due: size });
    this.rewrite = (given) => {
      const text = rewrite(given);
      if (typeof text !== "string") throw new TypeError("holdBack: `rewrite` must return a string, so it cannot be async");
      return text;
    };
  }

  add(chunk, count) {
    this.chunk = chunk;
    this.grewAt = count;
    this.held += chunk[this.field];
  }

  /** How many later characters show whether a match goes on from its end. */
  wanted() {
    return Math.max(this.size, this.held.length >> 2); // So a long match costs linear time.
  }

  mayContinue(other) {
    return this.kind === other.kind && this !== other && !this.begun && this.held !== "";
  }

  /**
   * If a match may span the seam, the text of `later` moves here. Other blocks stay apart, since to
   * join them could undo a match, such as one that must end a word.
   */
  takeMatchFrom(later) {
    const after = later.map((each) => each.held).join("");
    if (!(after && this.mayMatchWith(after))) return false;
    this.held += after;
    for (const each of later) {
      each.held = "";
      this.grewAt = Math.max(this.grewAt, each.grewAt);
    }
    return true;
  }

  mayMatchWith(after) {
    const { held, rewrite } = this;
    const [whole, left, right] = [held + after, held, after].map((text) => rewrite(text));
    // A long word, such as a JWT, may match only once it has ended.
    if (whole === left + right) return after.length >= this.wanted() && !cut(held.at(-1) + after, after.length + 1);
    const seams = (text) => text.split(held.slice(-SEAM) + after.slice(0, SEAM)).length;
    if (seams(whole) < seams(held + after)) return true;
    // A match may leave the seam as it is, in a name such as "password=" before what it hides.
    return rewrite(left + right) !== rewrite(left) + rewrite(right);
  }

  showStart() {
    const { held, rewrite, size } = this;
    let shown = [];
    if (held.length > this.due) {
      const head = held.slice(0, cut(held, held.length - size));
      const rest = held.slice(head.length);
      const text = head && rewrite(head);
      // A match that spans the cut shows in that the halves come out unlike the whole.
      if (head && text + rewrite(rest) === rewrite(held)) {
        this.held = rest;
        shown = this.unseen(text);
      }
      this.due = this.held.length + (Math.max(size, this.held.length) >> 2);
    }
    return shown;
  }

  /** The text is kept, since the block may go on later with the rest of a match. */
  release() {
    if (!this.held) return [];
    const text = this.rewrite(this.held);
    const shown = this.unseen(text);
    this.released = text;
    return shown;
  }

  unseen(text) {
    let same = 0;
    for (const character of this.released) {
      if (!text.startsWith(character, same)) break;
      same += character.length;
    }
    this.released = same === text.length ? this.released.slice(same) : "";
    this.begun = true;
    return same < text.length ? [{ ...this.chunk, [this.field]: text.slice(same) }] : [];
  }
}

// After a space, or in a script that needs none, but not inside a surrogate pair.
const MAY_END = /[ \t\r\n\u0e00-\ud7ff\udc00-\uffff]/;

function cut(text, most) {
  while (most > 0 && !MAY_END.test(text[most - 1])) most -= 1;
  return Math.max(most, 0);
}
