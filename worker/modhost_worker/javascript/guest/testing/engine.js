// A test's `$`. It plays the host: each method raises the event of its name.
import { openStream } from "../stream.js";
import { unpackEnvelope } from "../values.js";
import { Screen } from "./screen.js";

const { entries, freeze, fromEntries } = Object;

const NOUNS = {
  tool: "call check judge run describe offer",
  command: "run describe",
  config: "set describe",
  prompt: `submit fill edit change autocomplete suggest section context attachment mention
    compose`,
  skill: "prompt",
  attribution: "text",
  agent: "offer spawn report",
  session: "start receive append send compact load attach detach measure stop state end",
  turn: "start step complete",
  vcs: "detect diff isolate list status release",
  telemetry: "log mark",
  ui: "render scroll focus tip offer",
  classic: `PostToolUse PostToolUseFailure PostToolBatch PermissionRequest PermissionDenied
    UserPromptSubmit UserPromptExpansion SessionStart SessionEnd Stop StopFailure SubagentStart
    SubagentStop Setup PreModelSwitch PostModelSwitch MessageDisplay WorktreeCreate WorktreeRemove
    Notification PreCompact PostCompact TeammateIdle TaskCreated TaskCompleted Elicitation
    ElicitationResult ConfigChange InstructionsLoaded CwdChanged FileChanged DirectoryAdded
    Interrupt PreSkillShellCommand`,
};

let toolUses = 0;
const newToolUseId = () => `toolu_${++toolUses}`;

export function engineFor(trial) {
  const $ = fromEntries(
    entries(NOUNS).map(([noun, names]) => [
      noun,
      fromEntries(names.split(/\s+/).map((name) => [name, raiser(trial, `${noun}.${name}`)])),
    ]),
  );
  const screen = new Screen(trial);
  for (const name of ["render", "mount", "press", "input", "select"]) {
    $.ui[name] = (target) => screen[name](target);
  }
  Object.values($).forEach(freeze);
  return freeze($);
}

function raiser(trial, event) {
  switch (event) {
    case "tool.call":
      return (e) => trial.raise(event, { ...e, tool_use_id: e?.tool_use_id ?? newToolUseId() });
    case "turn.step":
      return (e) => readAll(trial.raise(event, { ...e }, openStream()));
    case "telemetry.log":
    case "telemetry.mark":
      return (e) => trial.raise(event, { ...e }).then(unpackEnvelope);
    default:
      return (e) => trial.raise(event, { ...e });
  }
}

/** Unlike a hook's `next`, the test's stream has no `result`. */
async function* readAll(stream) {
  return yield* stream;
}
