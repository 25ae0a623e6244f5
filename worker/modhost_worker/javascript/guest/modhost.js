// The `modhost` module: what this host offers beyond `claude-code`.

/**
 * The chunks of `turn.step`, with text, thinking and structured output put through `rewrite`.
 *
 * The last `size` characters, and the word that they begin in, wait until more has come. So make
 * `size` as long as `rewrite` needs to recognise the start of a secret. It is called often, on
 * overlapping stretches, and must have no effects.
 */
export async function* holdBack(chunks, rewrite, size = 100) {
  const blocks = new Map();
  let latest;
  for await (const chunk of chunks) {
    const { kind, index, isAnswer } = chunk;
    const field = kind === "text" || kind === "thinking" ? "text" : isAnswer && "json";
    const key = `${kind} ${index}`;
    if (field && !chunk[field]) continue; // It is no sign that the latest block has ended.
    if (field && !blocks.has(key)) blocks.set(key, new Block(field, rewrite, size));
    const block = field ? blocks.get(key) : undefined;
    if (latest !== block && (block || kind === "tool" || kind === "stop")) {
      const rest = latest?.release();
      if (rest) yield rest;
      latest = block;
    }
    const shown = block ? block.add(chunk) : chunk;
    if (shown) yield shown;
  }
  const rest = latest?.release();
  if (rest) yield rest;
  return chunks.result;
}

class Block {
  held = "";
  released = ""; // What has been shown for the start of `held`.

  constructor(field, rewrite, size) {
    Object.assign(this, { field, rewrite, size, due: size });
  }

  add(chunk) {
    const { rewrite, size } = this;
    const held = (this.held += chunk[this.field]);
    let shown;
    this.chunk = chunk;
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
    const { rewrite } = this;
    const text = rewrite(this.held);
    const shown = this.unseen(text);
    this.released = text;
    return shown;
  }

  unseen(text) {
    if (typeof text !== "string") throw new TypeError("holdBack: `rewrite` must return a string, so it cannot be async");
    let same = 0;
    for (const character of this.released) {
      if (!text.startsWith(character, same)) break;
      same += character.length;
    }
    this.released = same === text.length ? this.released.slice(same) : "";
    return same < text.length ? { ...this.chunk, [this.field]: text.slice(same) } : undefined;
  }
}

// After a space, or in a script that needs none, but not inside a surrogate pair.
const MAY_END = /[ \t\r\n\u0e00-\ud7ff\udc00-\uffff]/;

function cut(text, most) {
  while (most > 0 && !MAY_END.test(text[most - 1])) most -= 1;
  return Math.max(most, 0);
}
