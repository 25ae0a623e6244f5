// The `claude-code/testing` module.
export { expect } from "./expect.js";
export { mock } from "./mock.js";
export { describe, test, tier } from "./runner.js";
