// Loops over bytes, which glue.wat runs some hundred times faster than the interpreter would.
// `trigrams` and `scan` read strings where they lie, so those must be flat, as `String` makes them.
const [UTF8, TRIGRAMS, SHA256, ADDRESS, SCAN] = [0, 1, 2, 3, 4];

/** The glue copies a text, where a lack of memory would be a crash. Here it throws. */
function withRoom(text) {
  const whole = text.toWellFormed();
  new ArrayBuffer(6 * whole.length);
  return whole;
}

export const kernelsOf = (run) => ({
  utf8: (text) => run(UTF8, withRoom(text)),
  /** A bit for each run of three characters that the text may hold, in either case. */
  trigrams: (text) => run(TRIGRAMS, text),
  /** Takes the buffer that `$sha256` describes, and gives the state after its blocks. */
  sha256: (buffer) => run(SHA256, buffer),
  /** Tells one live string from another at once, where === would compare their characters. */
  addressOf: (text) => run(ADDRESS, text),
  /** The first index from `from` on at which a match may start, or -1. `$scan` describes the rest. */
  scan: (text, automaton, from) => run(SCAN, text, automaton, from),
});
