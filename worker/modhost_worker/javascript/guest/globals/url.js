// URL, after the WHATWG standard. Guards decide by `hostname`, so hosts are read as a browser reads
// them: numeric IPv4 forms, backslashes, percent escapes and international names included.
(function (host) {
  "use strict";
  const PORTS = new Map([
    ["http", "80"], ["https", "443"], ["ws", "80"], ["wss", "443"], ["ftp", "21"], ["file", ""],
  ]);
  const IGNORED = /[\xad\u200b\u2060\u2064\ufeff\u{1bca0}-\u{1bca3}]|\u034f|\p{Variation_Selector}/u;
  const DRIVE = /^\/?[a-z][:|](?:\/|$)/i;
  const escaper = (also) => {
    const unsafe = new RegExp(`[^\\x20-\\x7e]|[${also}]`, "gu");
    const ascii = (c) => `%${c.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`;
    return (text) => text.replace(unsafe, (c) => (c < "\x80" ? ascii(c) : encodeURIComponent(c)));
  };
  const escapeOpaque = escaper("");
  const escapeFragment = escaper(' "<>`');
  const escapeQuery = escaper(' "#<>');
  const escapePath = escaper(' "#<>?^`{}');
  const escapeUser = escaper(' "#<>?^`{}/:;=@\\[\\\\\\]|');
  const clean = (value) => `${value}`.toWellFormed().replace(/[\t\n\r]/g, "");
  const { reparse } = URLSearchParams;
  delete URLSearchParams.reparse;

  function invalid() {
    throw Object.assign(new TypeError("Invalid URL"), { code: "ERR_INVALID_URL" });
  }

  function cut(text, separator, at = text.indexOf(separator)) {
    return at < 0 ? [text, null] : [text.slice(0, at), text.slice(at + 1)];
  }

  function parseIPv4(labels) {
    const numbers = labels.map((label) => {
      if (/^0x[\da-f]*$/.test(label)) return parseInt(`${label.slice(2) || 0}`, 16);
      if (/^0[0-7]*$/.test(label)) return parseInt(label, 8);
      return /^[1-9]\d*$/.test(label) ? Number(label) : invalid();
    });
    const last = numbers.pop();
    if (numbers.length > 3 || numbers.some((n) => n > 255)) invalid();
    if (last >= 256 ** (4 - numbers.length)) invalid();
    return [0, 1, 2, 3].map((i) => numbers[i] ?? (last >>> (24 - 8 * i)) & 255).join(".");
  }

  function parseIPv6(address) {
    const hex = address.replace(/(?<=:)(?:(?:0|[1-9]\d{0,2})\.){3}(?:0|[1-9]\d{0,2})$/, (quad) => {
      const [a, b, c, d] = parseIPv4(quad.split(".")).split(".").map(Number);
      return `${(a * 256 + b).toString(16)}:${(c * 256 + d).toString(16)}`;
    });
    const [head, tail, extra] = hex.split("::").map((half) => (half ? half.split(":") : []));
    const missing = 8 - head.length - (tail?.length ?? 0);
    if (extra || (tail ? missing < 1 : missing !== 0)) invalid();
    const groups = [...head, ...Array(missing).fill("0"), ...(tail ?? [])];
    if (!groups.every((group) => /^[\da-f]{1,4}$/i.test(group))) invalid();
    const full = `:${groups.map((group) => parseInt(group, 16).toString(16)).join(":")}:`;
    const [zeros] = (full.match(/(?::0(?=:)){2,}/g) ?? []).sort((a, b) => b.length - a.length);
    const short = zeros ? full.replace(`${zeros}:`, "::") : full;
    return `[${short.replace(/^:(?!:)|(?<!:):$/g, "")}]`;
  }

  // RFC 3492.
  function punycode(label) {
    const points = Array.from(label, (c) => c.codePointAt(0));
    if (points.length > 255) invalid(); // Far past any real name, and the work below is quadratic.
    const digit = (n) => "abcdefghijklmnopqrstuvwxyz0123456789"[n];
    const basic = label.replace(/[^\0-\x7f]/g, "");
    let [output, done, previous, delta, bias] = [basic && `${basic}-`, basic.length, 128, 0, 72];
    for (const point of new Set(points.filter((p) => p > 127).sort((a, b) => a - b))) {
      delta += (point - previous) * (done + 1);
      for (const other of points) {
        if (other < point) delta++;
        if (other !== point) continue;
        let rest = delta;
        for (let k = 36, t; rest >= (t = Math.min(26, Math.max(1, k - bias))); k += 36) {
          output += digit(t + ((rest - t) % (36 - t)));
          rest = Math.floor((rest - t) / (36 - t));
        }
        output += digit(rest);
        delta = Math.floor(delta / (done === basic.length ? 700 : 2));
        delta += Math.floor(delta / ++done);
        for (bias = 0; delta > 455; bias += 36) delta = Math.floor(delta / 35);
        bias += Math.floor((36 * delta) / (delta + 38));
        delta = 0;
      }
      delta++;
      previous = point + 1;
    }
    return `xn--${output}`;
  }

  // Case is folded, which lowering alone does not do, and with no regard to a letter's neighbours.
  function mapped(character) {
    if ("ßςı".includes(character)) return character;
    if ("。．｡".includes(character)) return ".";
    if (IGNORED.test(character)) return "";
    const plain = character.normalize("NFKC");
    if (/[.。]/.test(plain)) invalid();
    if (/\p{Script=Cherokee}/u.test(plain)) return plain.toUpperCase();
    return Array.from(plain, (c) => (c === "ı" ? c : c.toLowerCase().toUpperCase().toLowerCase())).join("");
  }

  function parseDomain(text) {
    let name;
    try {
      name = decodeURIComponent(text);
    } catch {
      invalid();
    }
    name = name.replace(/[^\0-\x7f]/gu, mapped).replace(/[A-Z]+/g, (run) => run.toLowerCase()).normalize();
    if (!name || /[\p{C}\p{Z}#%/:<>?@[\\\]^|\ufffd]/u.test(name)) invalid();
    const labels = name.replace(/\.$/, "").split(".");
    if (/^(?:\d+|0x[\da-f]*)$/.test(labels.at(-1))) return parseIPv4(labels);
    return name.replace(/[^.]+/g, (label) => (/[^\0-\x7f]/.test(label) ? punycode(label) : label));
  }

  function parseHost(text, scheme) {
    if (text.startsWith("[")) return text.endsWith("]") ? parseIPv6(text.slice(1, -1)) : invalid();
    if (!PORTS.has(scheme)) return /[\0 #/:<>?@[\\\]^|]/.test(text) ? invalid() : escapeOpaque(text);
    if (scheme !== "file") return parseDomain(text);
    return text && parseDomain(text).replace(/^localhost$/, "");
  }

  function parsePort(text, scheme) {
    if (!/^\d*$/.test(text) || Number(text) > 65535) invalid();
    const port = text && `${Number(text)}`;
    return port === PORTS.get(scheme) ? "" : port;
  }

  function parseAuthority(text, scheme) {
    if (scheme === "file") return { hostname: parseHost(text, scheme) };
    const at = text.lastIndexOf("@");
    const [username, password] = cut(text.slice(0, Math.max(at, 0)), ":");
    const place = text.slice(at + 1);
    const [name, port] = cut(place, ":", place.indexOf(":", place.indexOf("]")));
    if (!name && text) invalid();
    return {
      username: escapeUser(username),
      password: escapeUser(password ?? ""),
      hostname: parseHost(name, scheme),
      port: parsePort(port ?? "", scheme),
    };
  }

  function parsePath(text, scheme) {
    if (!text && !PORTS.has(scheme)) return "";
    const segments = [];
    const parts = forward(text, scheme).replace(/^\//, "").split("/");
    for (const [i, part] of parts.entries()) {
      const dots = part.replace(/%2e/gi, ".");
      const atDrive = scheme === "file" && segments.length === 1 && /^[a-z]:$/i.test(segments[0]);
      if (dots === ".." && !atDrive) segments.pop();
      if (scheme === "file" && !segments.length && DRIVE.test(part)) segments.push(`${part[0]}:`);
      else if (dots !== "." && dots !== "..") segments.push(escapePath(part));
      else if (i === parts.length - 1) segments.push("");
    }
    return `/${segments.join("/")}`;
  }

  function parseQuery(text, scheme) {
    return PORTS.has(scheme) ? escapeQuery(text).replaceAll("'", "%27") : escapeQuery(text);
  }

  const forward = (text, scheme) => (PORTS.has(scheme) ? text.replaceAll("\\", "/") : text);
  const isOpaque = (url) => url.hostname === null && !url.path.startsWith("/");

  // `rest` is what lies between the scheme and the query. `base`, if any, has the same scheme.
  function locate(scheme, rest, base) {
    const url = { scheme, username: "", password: "", hostname: null, port: "", query: null };
    const isWeb = Boolean(PORTS.get(scheme));
    const hasDrive = scheme === "file" && rest.startsWith("//") && DRIVE.test(rest.slice(1));
    if (!hasDrive && (rest.startsWith("//") || (isWeb && !base))) {
      const [authority, path] = cut(rest.replace(isWeb ? /^\/*/ : /^\/\//, ""), "/");
      const parsed = parsePath(path === null ? "" : `/${path}`, scheme);
      return { ...url, ...parseAuthority(authority, scheme), path: parsed };
    }
    if (base && !rest) return { ...base };
    if (base && !hasDrive) {
      let folder = rest.startsWith("/") ? "" : base.path.slice(0, base.path.lastIndexOf("/") + 1);
      if (scheme === "file" && DRIVE.test(rest)) folder = "";
      else if (scheme === "file" && rest.startsWith("/") && DRIVE.test(base.path)) folder = base.path.slice(0, 3);
      return { ...base, path: parsePath(folder + rest, scheme), query: null };
    }
    if (scheme !== "file") {
      return { ...url, path: rest.startsWith("/") ? parsePath(rest, scheme) : escapeOpaque(rest) };
    }
    return { ...url, hostname: "", path: parsePath(hasDrive ? rest.slice(1) : rest, scheme) };
  }

  function parse(input, base) {
    const trimmed = clean(input).replace(/^[\0- ]+|(?<![\0- ])[\0- ]+$/g, "");
    const [head, fragment] = cut(trimmed, "#");
    const [reference, query] = cut(head, "?");
    const [, named, rest] = /^(?:([a-z][a-z\d+.-]*):)?([^]*)/i.exec(reference);
    if (!named && (!base || (isOpaque(base) && (head || fragment === null)))) invalid();
    const scheme = named?.toLowerCase() ?? base.scheme;
    const isRelative = !named || (PORTS.has(scheme) && base?.scheme === scheme);
    const url = locate(scheme, forward(rest, scheme), isRelative ? base : undefined);
    if (query !== null) url.query = parseQuery(query, scheme);
    url.fragment = fragment && escapeFragment(fragment);
    return url;
  }

  // A view whose changes are written back to its URL.
  class BoundParams extends URLSearchParams {
    #changed;

    constructor(query, changed) {
      super(query);
      this.#changed = changed;
    }

    append(name, value) { super.append(name, value); this.#changed(); }
    delete(name, value) { super.delete(name, value); this.#changed(); }
    set(name, value) { super.set(name, value); this.#changed(); }
    sort() { super.sort(); this.#changed(); }
  }

  class URL {
    #parts;
    #params;
    #paramsChanged = false;

    constructor(input, base) {
      this.#parts = parse(input, base === undefined ? undefined : parse(base));
    }

    static parse(input, base) {
      try {
        return new URL(input, base);
      } catch {
        return null;
      }
    }

    static canParse(input, base) { return URL.parse(input, base) !== null; }

    // The query is written out when read, not at each change, so that many appends stay cheap.
    get #url() {
      if (this.#paramsChanged) this.#parts.query = this.#params.toString() || null;
      this.#paramsChanged = false;
      return this.#parts;
    }

    get href() {
      const { scheme, username, password, hostname, path, query, fragment } = this.#url;
      const user = username || password ? `${username}${password && `:${password}`}@` : "";
      const authority = hostname !== null ? `//${user}${this.host}` : path.startsWith("//") ? "/." : "";
      const tail = (query === null ? "" : `?${query}`) + (fragment === null ? "" : `#${fragment}`);
      return `${scheme}:${authority}${path}${tail}`;
    }

    get origin() {
      const { scheme, path } = this.#url;
      if (scheme === "blob" && /^https?:/i.test(path)) return URL.parse(path)?.origin ?? "null";
      return PORTS.get(scheme) ? `${scheme}://${this.host}` : "null";
    }

    get protocol() { return `${this.#url.scheme}:`; }
    get username() { return this.#url.username; }
    get password() { return this.#url.password; }
    get host() { return this.port ? `${this.hostname}:${this.port}` : this.hostname; }
    get hostname() { return this.#url.hostname ?? ""; }
    get port() { return this.#url.port; }
    get pathname() { return this.#url.path; }
    get search() { return this.#url.query ? `?${this.#url.query}` : ""; }
    get hash() { return this.#url.fragment ? `#${this.#url.fragment}` : ""; }
    get [Symbol.toStringTag]() { return "URL"; }

    get searchParams() {
      return (this.#params ??= new BoundParams(this.search, () => (this.#paramsChanged = true)));
    }

    set href(value) {
      Object.assign(this.#url, parse(value));
      if (this.#params) reparse(this.#params, this.search);
    }

    set protocol(value) {
      const url = this.#url;
      const scheme = /^[a-z][a-z\d+.-]*(?=:|$)/.exec(clean(value).toLowerCase())?.[0];
      if (!scheme || PORTS.has(scheme) !== PORTS.has(url.scheme)) return;
      if (scheme === "file" && (url.username || url.password || url.port)) return;
      if (url.scheme === "file" && !url.hostname) return;
      Object.assign(url, { scheme, port: parsePort(url.port, scheme) });
    }

    set username(value) { this.#setOnServer("username", () => escapeUser(`${value}`.toWellFormed())); }
    set password(value) { this.#setOnServer("password", () => escapeUser(`${value}`.toWellFormed())); }

    set port(value) {
      const digits = /^\d+|^$/.exec(clean(value));
      if (digits) this.#setOnServer("port", () => parsePort(digits[0], this.#url.scheme));
    }

    set host(value) {
      const [, name, port] = /^(\[[^\]]*\]|[^:/?#]*)(?::(\d+))?/.exec(clean(value));
      if (this.#setHostname(name) && port) this.port = port;
    }

    set hostname(value) { this.#setHostname(clean(value)); }

    set pathname(value) {
      if (!isOpaque(this.#url)) this.#url.path = parsePath(clean(value), this.#url.scheme);
    }

    set search(value) {
      const text = clean(value);
      this.#url.query = text ? parseQuery(text.replace(/^\?/, ""), this.#url.scheme) : null;
      if (this.#params) reparse(this.#params, this.search);
    }

    set hash(value) {
      const text = clean(value);
      this.#url.fragment = text ? escapeFragment(text.replace(/^#/, "")) : null;
    }

    toString() { return this.href; }
    toJSON() { return this.href; }

    #setHostname(text) {
      const { scheme } = this.#url;
      const [name] = forward(text, scheme).split(/[/?#]/);
      return !isOpaque(this.#url) && this.#set("hostname", () => parseHost(name, scheme));
    }

    #setOnServer(name, parsed) {
      if (this.#url.hostname && this.#url.scheme !== "file") this.#set(name, parsed);
    }

    // The standard has setters ignore a value that does not parse.
    #set(name, parsed) {
      try {
        this.#url[name] = parsed();
        return true;
      } catch {
        return false;
      }
    }
  }

  host.extend(globalThis, { URL });
})
