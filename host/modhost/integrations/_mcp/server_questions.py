"""What a server asks of the client's user or model, as the event `mcp.askClient`."""

from modhost import ModhostError, Session
from modhost.integrations._mcp.growth import denied_if_outgrown
from modhost.integrations._mcp.messages import Json, object_at

EVENT = "mcp.askClient"


class QuestionDenied(ModhostError):
    """The client must not be asked."""


def is_heard(session: Session, method: object) -> bool:
    return method != "ping" and session.hears(EVENT)


async def reviewed(session: Session, method: object, params: Json) -> Json:
    """The parameters to send: the very same, if no mod changed them."""

    async def core(e: Json) -> Json:
        return {"params": e["params"]}

    answer = await session.dispatch(EVENT, {"method": method, "params": params}, core)
    if "deny" in (answer := denied_if_outgrown(session, answer, params)):
        raise QuestionDenied(answer["deny"])
    final: Json = answer["params"]
    return params if final == params else final


async def reviewed_result(session: Session, result: Json) -> Json:
    """Since 2026 the questions come in a result of the type `input_required`."""
    requests = dict(object_at(result, "inputRequests"))
    for key in requests:
        request = object_at(requests, key)
        if is_heard(session, method := request.get("method")):
            params = await reviewed(session, method, object_at(request, "params"))
            requests[key] = request | {"params": params}
    return result | {"inputRequests": requests} if requests else result
