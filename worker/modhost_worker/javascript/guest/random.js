// Randomness comes from the host: every instance starts as a copy of the same heap,
// so nothing may be drawn while the runtime boots.

const HOST_BYTES = 32768; // The most that the glue is asked for at once.
const POOL_BYTES = 2048;
let fromHost;
let pool;
let left = 0;

export function useRandomSource(source) {
  fromHost = source;
}

export function randomBytes(count) {
  const bytes = new Uint8Array(count);
  for (let filled = 0; filled < bytes.length; filled += HOST_BYTES) {
    bytes.set(fromHost(Math.min(bytes.length - filled, HOST_BYTES)), filled);
  }
  return bytes;
}

/** From 0 to 2**53 - 1. */
export function randomInteger() {
  if (left === 0) {
    pool = new Uint32Array(fromHost(POOL_BYTES).buffer);
    left = pool.length;
  }
  return (pool[--left] >>> 11) * 2 ** 32 + pool[--left];
}

export const random = () => randomInteger() / 2 ** 53;
