// The JavaScript puppet. `chain.stage` explains the script.

function scriptOf(e, options, suffix) {
  const role = options.name + suffix;
  return (e.input ?? e).do?.[role] ?? options[role];
}

async function act($, e, next, name, script) {
  let last;
  let catching = false;
  for (const [op, arg] of script ?? [["next", null]]) {
    const event = arg && typeof arg === "object" ? { ...e, ...arg } : e;
    try {
      if (op === "next") last = await next(event);
      else if (op === "tail") return await next(event);
      else if (op === "only") last = await next(arg);
      else if (op === "both") last = { result: await Promise.all([next(e), next(event)]) };
      else if (op === "start") next(event).catch(() => {});
      else if (op === "try") catching = true;
      else if (op === "call") last = { result: (await $.test.call(arg)) ?? null };
      else if (op === "sleep") await $.clock.sleep(arg);
      else if (op === "spin") for (const end = performance.now() + arg; performance.now() < end; );
      else if (op === "tag") last = { ...last, result: [name, last.result ?? null] };
      else if (op === "return") return arg ?? undefined;
      else if (op === "echo") last = { result: e[arg] };
      else if (op === "context") {
        const facts = { event: next.event, origin: next.origin, budgetMs: next.budget.ms };
        last = { result: { ...facts, error: next.error, called: next.called } };
      }
      else if (op === "to") last = await next.to(e, "core"); // if managed
      else if (op === "append") last = await next.to(e, "append"); // if managed
      else if (op === "trace") last = { result: next.trace }; // if tracing
      else throw new Error("boom");
    } catch (error) {
      if (!catching) throw error;
      last = { result: { caught: error.message } };
    }
  }
  return last;
}
