// A guard that misbehaves in the way that a tool call names.

const descend = (depth) => descend(depth + 1) + 1;

export function register(on) {
  on("tool.call", { tool: "loop" }, () => {
    for (;;);
  });

  on("tool.call", { tool: "regex" }, () => ({ result: /(a+)+$/.test("a".repeat(64) + "!") }));

  on("tool.call", { tool: "memory" }, () => {
    const hoard = [];
    for (;;) hoard.push(new Uint8Array(1 << 20).fill(1));
  });

  on("tool.call", { tool: "recursion" }, () => ({ result: descend(0) }));

  on("tool.call", { tool: "junk" }, () => ["not", "a", "result"]);

  on("tool.call", { tool: "call-flood" }, async ($) => {
    for (;;) await Promise.allSettled(Array.from({ length: 100 }, () => $.session.id()));
  });

  on("tool.call", { tool: "log-flood" }, async () => {
    for (;;) {
      console.log("noise ".repeat(100));
      await new Promise((resolve) => setTimeout(resolve));
    }
  });

  on("tool.call", { tool: "timer-flood" }, () => {
    const multiply = () => [setTimeout(multiply), setTimeout(multiply)];
    return new Promise(multiply);
  });
}
