// crypto: random values from the host, and the SHA digests of FIPS 180-4.
(function (host) {
  "use strict";
  const MAX_RANDOM_BYTES = 65536;

  // The first 64 bits of the fraction of the root of each of the first 80 primes, as 32-bit
  // halves. The constants of SHA-2 are defined so; working them out leaves no table to mistype.
  function rootFractions(degree) {
    const primes = [];
    for (let n = 2; primes.length < 80; n++) if (primes.every((p) => n % p)) primes.push(n);
    return Int32Array.from(primes.flatMap((prime) => {
      const power = BigInt(prime) << (64n * degree);
      let root = BigInt(Math.ceil(prime ** (1 / Number(degree)))) << 64n;
      while (root ** degree > power) {
        root = ((degree - 1n) * root + power / root ** (degree - 1n)) / degree;
      }
      return [root >> 32n, root].map((half) => Number(BigInt.asIntN(32, half)));
    }));
  }

  const SQUARE_ROOTS = rootFractions(2n);
  const CUBE_ROOTS = rootFractions(3n);
  const CUBE_ROOTS_64 = joinHalves(CUBE_ROOTS);
  const highHalves = (halves, count) => new Uint8Array(halves.filter((_, i) => i % 2 === 0).buffer, 0, 4 * count);
  const SHA256_START = highHalves(SQUARE_ROOTS, 8);
  const SHA256_ROUNDS = highHalves(CUBE_ROOTS, 64);
  const SHA256_CHUNK_BYTES = 16 << 10; // The kernel copies what it is given.

  function joinHalves(halves) {
    const word = (i) => (BigInt(halves[2 * i]) << 32n) | BigInt(halves[2 * i + 1] >>> 0);
    return BigUint64Array.from({ length: halves.length / 2 }, (_, i) => word(i));
  }

  function padded(bytes, blockSize) {
    const size = Math.ceil((bytes.length + 1 + blockSize / 8) / blockSize) * blockSize;
    const message = new Uint8Array(size);
    message.set(bytes);
    message[bytes.length] = 0x80;
    const view = new DataView(message.buffer);
    view.setBigUint64(size - 8, BigInt(bytes.length * 8));
    return view;
  }

  function bigEndian(words) {
    const bytes = new Uint8Array(words.buffer);
    const size = words.BYTES_PER_ELEMENT;
    for (let at = 0; at < bytes.length; at += size) bytes.subarray(at, at + size).reverse();
    return words.buffer;
  }

  function sha1(bytes) {
    const state = Int32Array.of(0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0);
    const message = padded(bytes, 64);
    const w = new Int32Array(80);
    for (let at = 0; at < message.byteLength; at += 64) {
      let [a, b, c, d, e] = state;
      for (let i = 0; i < 80; i++) {
        const x = i < 16 ? 0 : w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16];
        w[i] = i < 16 ? message.getInt32(at + 4 * i) : (x << 1) | (x >>> 31);
        const mixed =
          i < 20 ? ((b & c) | (~b & d)) + 0x5a827999
          : i < 40 ? (b ^ c ^ d) + 0x6ed9eba1
          : i < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8f1bbcdc
          : (b ^ c ^ d) + 0xca62c1d6;
        const next = (((a << 5) | (a >>> 27)) + mixed + e + w[i]) | 0;
        e = d; d = c; c = (b << 30) | (b >>> 2); b = a; a = next;
      }
      [a, b, c, d, e].forEach((word, i) => (state[i] += word));
    }
    return bigEndian(state);
  }

  function sha256(bytes) {
    const message = new Uint8Array(padded(bytes, 64).buffer);
    let state = SHA256_START;
    for (let at = 0; at < message.length; at += SHA256_CHUNK_BYTES) {
      const blocks = message.subarray(at, at + SHA256_CHUNK_BYTES);
      const work = new Uint8Array(288 + blocks.length);
      work.set(state);
      work.set(SHA256_ROUNDS, 32);
      work.set(blocks, 288);
      state = host.kernels.sha256(work.buffer);
    }
    return bigEndian(new Int32Array(state.buffer));
  }

  function sha512(bytes, firstPrime) {
    const MASK = (1n << 64n) - 1n;
    // A word beside a copy of itself turns each rotation into one shift.
    const doubled = (x) => (x << 64n) | x;
    const state = joinHalves(SQUARE_ROOTS.subarray(2 * firstPrime, 2 * firstPrime + 16));
    const message = padded(bytes, 128);
    const w = new BigUint64Array(80);
    for (let at = 0; at < message.byteLength; at += 128) {
      for (let i = 0; i < 16; i++) w[i] = message.getBigUint64(at + 8 * i);
      for (let i = 16; i < 80; i++) {
        const x = doubled(w[i - 15]), y = doubled(w[i - 2]);
        const s0 = (x >> 1n) ^ (x >> 8n) ^ (w[i - 15] >> 7n);
        const s1 = (y >> 19n) ^ (y >> 61n) ^ (w[i - 2] >> 6n);
        w[i] = w[i - 16] + s0 + w[i - 7] + s1;
      }
      let [a, b, c, d, e, f, g, h] = state;
      for (let i = 0; i < 80; i++) {
        const x = doubled(a), y = doubled(e);
        const s0 = (x >> 28n) ^ (x >> 34n) ^ (x >> 39n);
        const s1 = (y >> 14n) ^ (y >> 18n) ^ (y >> 41n);
        const t1 = h + s1 + (g ^ (e & (f ^ g))) + CUBE_ROOTS_64[i] + w[i];
        const t2 = s0 + ((a & b) ^ (a & c) ^ (b & c));
        h = g; g = f; f = e; e = (d + t1) & MASK; d = c; c = b; b = a; a = (t1 + t2) & MASK;
      }
      [a, b, c, d, e, f, g, h].forEach((word, i) => (state[i] += word));
    }
    return bigEndian(state);
  }

  const DIGESTS = new Map([
    ["SHA-1", sha1],
    ["SHA-256", sha256],
    ["SHA-384", (bytes) => sha512(bytes, 8).slice(0, 48)],
    ["SHA-512", (bytes) => sha512(bytes, 0)],
  ]);

  function bytesOf(data) {
    if (data instanceof ArrayBuffer) return new Uint8Array(data);
    if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    throw new TypeError("The data must be an ArrayBuffer or a view of one");
  }

  const crypto = {
    getRandomValues(array) {
      if (!ArrayBuffer.isView(array) || !/int/i.test(array[Symbol.toStringTag])) {
        throw new DOMException("The array must be a typed array of integers", "TypeMismatchError");
      }
      if (array.byteLength > MAX_RANDOM_BYTES) {
        throw new DOMException(`One call gives at most ${MAX_RANDOM_BYTES} bytes`, "QuotaExceededError");
      }
      bytesOf(array).set(host.randomBytes(array.byteLength));
      return array;
    },

    randomUUID() {
      const bytes = host.randomBytes(16);
      bytes[6] = (bytes[6] & 0x0f) | 0x40;
      bytes[8] = (bytes[8] & 0x3f) | 0x80;
      return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
    },

    subtle: {
      async digest(algorithm, data) {
        const name = `${algorithm?.name ?? algorithm}`;
        const digest = DIGESTS.get(name.toUpperCase());
        if (digest) return digest(bytesOf(data));
        const known = [...DIGESTS.keys()].join(", ");
        throw new DOMException(`"${name}" is not a digest; use one of ${known}`, "NotSupportedError");
      },
    },
  };

  host.extend(globalThis, { crypto });
})
