// TextEncoder and TextDecoder. Decoding goes through "binary" strings, one character a byte, since
// the engine converts those natively: a loop over bytes is many times slower in an interpreter.
(function (host) {
  "use strict";
  const { atob, escape } = globalThis;

  const MORE = "[\\x80-\\xbf]";
  const TWO_OF_THREE = `(?:\\xe0[\\xa0-\\xbf]|[\\xe1-\\xec\\xee\\xef]${MORE}|\\xed[\\x80-\\x9f])`;
  const TWO_OF_FOUR = `(?:\\xf0[\\x90-\\xbf]|[\\xf1-\\xf3]${MORE}|\\xf4[\\x80-\\x8f])`;
  const WHOLE = `(?:[\\xc2-\\xdf]|${TWO_OF_THREE}|${TWO_OF_FOUR}${MORE})${MORE}`;
  const BEGUN = `${TWO_OF_THREE}|${TWO_OF_FOUR}${MORE}?|[\\xc2-\\xf4]`;
  const SEQUENCE = new RegExp(`(${WHOLE})|${BEGUN}|[\\x80-\\xff]`, "g");
  const UNFINISHED = new RegExp(`(?:${BEGUN})$`);
  const WINDOWS_1252 = "€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";

  // `held` counts the bytes at the end that may start a character. `decode` calls `invalid` for
  // the replacement of each malformed sequence.
  const ENCODINGS = {
    "utf-8": {
      labels: ["utf8", "unicode-1-1-utf-8"],
      held: (binary) => UNFINISHED.exec(binary.slice(-3))?.[0].length ?? 0,
      decode(binary, invalid) {
        try {
          return decodeURIComponent(escape(binary));
        } catch {
          const mend = (_, whole) => (whole ? decodeURIComponent(escape(whole)) : invalid());
          return binary.replace(SEQUENCE, mend);
        }
      },
    },
    "utf-16le": {
      labels: ["utf-16", "ucs-2", "unicode"],
      held(binary) {
        const odd = binary.length % 2;
        return odd + (/[\xd8-\xdb]/.test(binary.charAt(binary.length - odd - 1)) ? 2 : 0);
      },
      decode(binary, invalid) {
        const whole = binary.length - this.held(binary);
        const unit = (pair) => String.fromCharCode(pair.charCodeAt(0) | (pair.charCodeAt(1) << 8));
        const text = binary.slice(0, whole).replace(/[^]{2}/g, unit);
        return text.replace(/\p{Surrogate}/gu, invalid) + (whole < binary.length ? invalid() : "");
      },
    },
    "windows-1252": {
      labels: ["latin1", "iso-8859-1", "ascii", "us-ascii", "cp1252"],
      held: () => 0,
      decode: (binary) => binary.replace(/[\x80-\x9f]/g, (c) => WINDOWS_1252[c.charCodeAt(0) - 128]),
    },
  };

  function binaryOf(input) {
    if (ArrayBuffer.isView(input)) {
      return atob(new Uint8Array(input.buffer, input.byteOffset, input.byteLength).toBase64());
    }
    if (input instanceof ArrayBuffer) return binaryOf(new Uint8Array(input));
    throw new TypeError("The input must be an ArrayBuffer or a view of one");
  }

  class TextEncoder {
    get encoding() { return "utf-8"; }
    get [Symbol.toStringTag]() { return "TextEncoder"; }

    encode(text = "") {
      return host.kernels.utf8(`${text}`);
    }

    encodeInto(text, destination) {
      const bytes = this.encode(`${text}`.slice(0, destination.length + 1));
      let written = Math.min(bytes.length, destination.length);
      while ((bytes[written] & 0xc0) === 0x80) written--;
      const whole = bytes.subarray(0, written);
      destination.set(whole);
      return { read: ENCODINGS["utf-8"].decode(binaryOf(whole)).length, written };
    }
  }

  class TextDecoder {
    #encoding;
    #fatal;
    #ignoreBOM;
    #held = "";
    #begun = false;

    constructor(label = "utf-8", options = {}) {
      const wanted = `${label}`.trim().toLowerCase();
      const names = Object.keys(ENCODINGS);
      this.#encoding = names.find((name) => [name, ...ENCODINGS[name].labels].includes(wanted));
      if (!this.#encoding) {
        throw new RangeError(`The encoding "${label}" is not supported; use ${names.join(", ")}`);
      }
      this.#fatal = Boolean(options?.fatal);
      this.#ignoreBOM = Boolean(options?.ignoreBOM);
    }

    get encoding() { return this.#encoding; }
    get fatal() { return this.#fatal; }
    get ignoreBOM() { return this.#ignoreBOM; }
    get [Symbol.toStringTag]() { return "TextDecoder"; }

    decode(input, options) {
      const codec = ENCODINGS[this.#encoding];
      const binary = this.#held + (input === undefined ? "" : binaryOf(input));
      const end = binary.length - (options?.stream ? codec.held(binary) : 0);
      const dropsBOM = !this.#begun && !this.#ignoreBOM;
      this.#held = binary.slice(end);
      this.#begun = Boolean(options?.stream) && (this.#begun || end > 0);
      const text = codec.decode(binary.slice(0, end), () => this.#invalid());
      return dropsBOM && text[0] === "\ufeff" ? text.slice(1) : text;
    }

    #invalid() {
      if (this.#fatal) throw new TypeError(`The encoded data was not valid ${this.#encoding}`);
      return "\ufffd";
    }
  }

  host.extend(globalThis, { TextEncoder, TextDecoder });
})
