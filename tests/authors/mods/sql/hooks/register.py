import sqlglot
from sqlglot import exp


def register(on):
    @on("tool.call", {"tool": "Query"})
    async def guard(api, e, next):
        for statement in sqlglot.parse(e["sql"], read="postgres"):
            if statement.find(exp.Drop, exp.Delete, exp.Update):
                return {"deny": "Only reading is allowed."}
        return await next(e)
