from pathlib import Path

import yaml


def register(on):
    @on("tool.call", {"tool": "Bash"})
    async def guard(api, e, next):
        with open(Path(__file__).parent / "policy.yaml") as file:
            policy = yaml.safe_load(file)
        for rule in policy["deny"]:
            if rule["pattern"] in e["command"]:
                return {"deny": rule["reason"]}
        return await next(e)
