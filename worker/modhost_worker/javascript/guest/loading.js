// Runs a mod's modules and its `register`, in one step or with the imports done ahead.
import { buildApi } from "./api.js";
import { rejections } from "./console.js";
import { closeTable, on, openTable } from "./hooks.js";
import { freezeTree, serialize } from "./values.js";
import { mod, step } from "./wire.js";

const NO_EXPORT = /^Could not find export '.*' in module '(.*)'$/;

let sources; // The modules that boot.js serves.
let imported; // The promise of the entry module.
let openGate;
export const gateOpened = new Promise((resolve) => (openGate = resolve));

export function useSources(files) {
  sources = files;
}

function beginImport(program, lastLine = "") {
  const { name, root, entry, files, lines = {}, maps = {}, messageBytes, calls = [] } = program;
  Object.assign(mod, { name, root, lines, maps, files: new Set(Object.keys(files)) });
  mod.messageBytes = messageBytes ?? mod.messageBytes;
  for (const path of mod.files) sources.set(path, files[path] + (path === entry ? lastLine : ""));
  buildApi(calls);
  imported = import(entry).catch((error) => {
    rejections.clear(); // The engine leaves the failed module's own promise unhandled.
    const [, path] = (error instanceof SyntaxError && NO_EXPORT.exec(error.message)) || [];
    if (path) error.message += remedyForExport(path);
    throw error;
  });
}

function remedyForExport(path) {
  if (/\?(json|text)$/.test(path)) return "; a data file has only a default export";
  if (/\.[cm]?tsx?$/.test(path)) return "; if it is a type, pass it on with `export type`";
  return path.endsWith(".cjs") ? "; use `export`, since CommonJS is not supported" : "";
}

/** Compile every module and run all but the entry. Gives the text of what `load` still needs. */
export async function runAhead(program) {
  beginImport(program, '\n;import "modhost:gate";');
  const { entry, options, test } = program;
  return serialize({ entry, options, test });
}

export async function load(program) {
  const { entry, options = {} } = program;
  const { run } = step;
  freezeTree(options);
  if (imported) openGate();
  else beginImport(program);
  const { register } = await imported;
  if (program.test) return void (await (await import("/testing/runner.js")).declare(run));
  if (typeof register !== "function") {
    throw new TypeError(`${entry} must export a function named register`);
  }
  openTable();
  await register(on, options);
  closeTable();
}
