import phonenumbers


def register(on):
    @on("tool.call", {"tool": "Send"})
    async def guard(api, e, next):
        for match in phonenumbers.PhoneNumberMatcher(e["text"], "US"):
            region = phonenumbers.region_code_for_number(match.number)
            return {"deny": f"It holds a phone number in {region}."}
        return await next(e)
