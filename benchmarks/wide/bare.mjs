// Times a mod's one hook with no host: `bare.mjs ENTRY`, given [e, answer, seconds] on stdin.
import { json } from "node:stream/consumers";

const [e, answer, seconds] = await json(process.stdin);
const now = () => performance.now() / 1000;
const next = async () => answer;

let hook;
let start = now();
(await import(process.argv[2])).register((...given) => (hook = given.at(-1)));
const load = [now() - start];

await hook(null, e, next);
const calls = [];
for (const end = now() + seconds; now() < end && calls.length < 2000; calls.push(now() - start)) {
  start = now();
  await hook(null, e, next);
}
console.log(JSON.stringify({ load, calls }));
