// The `modhost` module: what this host offers beyond `claude-code`.

/**
 * The chunks of `turn.step`, with their text and thinking passed through `rewrite`.
 *
 * The last `size` characters, and the word that they begin in, wait until more has come. So make
 * `size` as long as `rewrite` needs to recognise the start of a secret. It is called often, on
 * overlapping stretches, and must have no effects.
 */
export async function* holdBack(chunks, rewrite, size = 100) {
  let block = {};
  let held = "";
  let due = 0;
  for await (const chunk of chunks) {
    const { kind, index } = chunk;
    const isProse = kind === "text" || kind === "thinking";
    if (isProse && !chunk.text) continue; // It is no sign that the block in hand has ended.
    const isAnother = isProse && (kind !== block.kind || index !== block.index);
    if (isAnother || kind === "tool" || kind === "stop") {
      if (held) yield { ...block, text: rewrite(held) };
      held = "";
      due = size;
    }
    if (!isProse) {
      yield chunk;
      continue;
    }
    block = chunk;
    held += chunk.text;
    if (held.length > due) {
      const head = held.slice(0, cut(held, held.length - size));
      const rest = held.slice(head.length);
      const shown = head && rewrite(head);
      // A match that spans the cut shows in that the halves come out unlike the whole.
      if (head && shown + rewrite(rest) === rewrite(held)) {
        held = rest;
        yield { ...block, text: shown };
      }
      due = held.length + (Math.max(size, held.length) >> 2);
    }
  }
  if (held) yield { ...block, text: rewrite(held) };
  return chunks.result;
}

// After a space, or in a script that needs none, but not inside a surrogate pair.
const MAY_END = /[ \t\r\n\u0e00-\ud7ff\udc00-\uffff]/;

function cut(text, most) {
  while (most > 0 && !MAY_END.test(text[most - 1])) most -= 1;
  return Math.max(most, 0);
}
