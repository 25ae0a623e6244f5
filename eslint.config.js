import js from "@eslint/js";

const guest = "worker/modhost_worker/javascript/guest";

// Beyond the language's own: what QuickJS has, and what the guest's files install for each other.
const globals = `
  AbortController AbortSignal DOMException Event EventTarget TextDecoder TextEncoder URL
  URLSearchParams atob btoa clearInterval clearTimeout console crypto performance setInterval
  setTimeout structuredClone`;

export default [
  js.configs.recommended,
  {
    languageOptions: {
      globals: Object.fromEntries(globals.match(/\w+/g).map((name) => [name, "readonly"])),
    },
    rules: {
      eqeqeq: ["error", "smart"],
      "no-misleading-character-class": ["error", { allowEscape: true }],
      "no-redeclare": ["error", { builtinGlobals: false }],
      "no-unused-vars": ["error", { argsIgnorePattern: "^(_|host$)" }],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  {
    files: [`${guest}/boot.js`, `${guest}/globals/*.js`],
    languageOptions: { sourceType: "script" },
  },
];
