class Budget:
    async def session_start(self, api, e, next):
        self.api = api
        return await next(e)

    async def tool_call(self, api, e, next):
        if await self.spend(e["amount"]) > 100:
            return {"deny": "The budget is spent."}
        return await next(e)

    async def spend(self, amount):
        store = self.api.store
        return await store.increment("spent", amount)


def register(on):
    budget = Budget()
    for event in ("session.start", "tool.call"):
        on(event, getattr(budget, event.replace(".", "_")))
