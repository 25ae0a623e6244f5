import json
from pathlib import Path

import jsonschema

SCHEMA = json.loads(Path(__file__).with_name("payment.json").read_text())


def register(on):
    @on("tool.call", {"tool": "Pay"})
    async def guard(api, e, next):
        try:
            jsonschema.validate(e, SCHEMA)
        except jsonschema.ValidationError as error:
            return {"deny": error.message}
        return await next(e)
