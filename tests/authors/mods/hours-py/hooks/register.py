from datetime import datetime
from zoneinfo import ZoneInfo


def register(on):
    @on("tool.call", {"tool": "Deploy"})
    async def guard(api, e, next):
        if not 9 <= datetime.now(ZoneInfo("Europe/Berlin")).hour < 17:
            return {"deny": "The office is closed."}
        return await next(e)
