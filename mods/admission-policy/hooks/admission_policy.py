"""Refuses user mods by their `uses`, to which the host holds them once they run.

It judges the mods that are loaded after it. No mod is exempt by name, since a mod chooses its own.
"""


def register(on, options):
    @on("plugin.register", {"tier": "user"})
    async def judge(api, e, next):
        found = objections(e["uses"], options)
        if found:
            return {"refuse": "; ".join(found)}
        return await next(e)


def objections(uses, options):
    calls, events = uses["calls"], uses["events"]
    found = [f"it calls $.{call}" for call in among(calls, options["denied_calls"])]
    found += [f"it hooks {event}" for event in among(events, options["denied_events"])]
    private = among(calls, options["private_calls"])
    outbound = among(calls, options["outbound_calls"])
    if private and outbound:
        found.append(f"it could send what $.{private[0]} reads through $.{outbound[0]}")
    return found


def among(used, listed):
    listed = [listed] if listed and isinstance(listed, str) else listed
    return [pattern for pattern in used if any(overlap(pattern, entry) for entry in listed)]


def overlap(pattern, entry):
    """Whether some name is selected by both. Only a mod's pattern can be a negation."""
    if pattern.startswith("!"):
        return not covers(pattern[1:], entry)
    return covers(pattern, entry) or covers(entry, pattern)


def covers(wide, narrow):
    return narrow.startswith(wide[:-1]) if wide.endswith("*") else wide == narrow
