// Keeps many kinds of state, changes it as each call says, and answers with a digest of it all.
const table = new Map(Array.from({ length: 300 }, (_, n) => [n, `${n}${n}`]));
const blobs = [];
const notes = [];
const counter = (function* () {
  for (let number = 1; ; number++) yield number;
})();

export function register(on) {
  const seen = new Set();
  let latest = 0;

  on("session.start", async ($, e, next) => {
    notes.push(await $.command.register({ name: "keep", description: "." }), e);
    blobs.push(new Uint32Array(5000).fill(7));
    return next(e);
  });

  on("tool.call", async ($, e) => {
    const { n } = e;
    if (e.tool === "grow") blobs.push(new Uint32Array(n * 16).fill(n));
    if (e.tool === "shrink") blobs.splice(0, n % 3);
    if (e.tool === "edit") table.set(n % 400, `${table.get(n % 300)}!`) && seen.add(n);
    if (e.tool === "match") notes.push(table.get(n % 300).replace(new RegExp(`${n % 10}`), "x"));
    if (e.tool === "count") notes.push(counter.next().value);
    if (e.tool === "sleep") notes.push(await new Promise((done) => setTimeout(done, 3, n)));
    if (e.tool === "wait") notes.push([notes.length, await $.test.wait({})]);
    const forwards = performance.now() >= latest;
    latest = performance.now();
    const ends = blobs.map((blob) => [blob.length, blob[0], blob.at(-1)]);
    return { result: JSON.stringify([[...table].join().length, notes, [...seen], ends, forwards]) };
  });
}
