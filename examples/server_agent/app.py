"""The HTTP interface. The tenant always comes from the token, never from the path or the body."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, params
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from modhost import Inspection

from .accounts import Account
from .messages import Message
from .service import Service, open_service
from .settings import Settings
from .tenant import Listing, Refused, Tenant
from .tools import FileName

routes = APIRouter()


class Said(BaseModel):
    text: str = Field(min_length=1, max_length=100_000)


@dataclass(frozen=True)
class Installed:
    mod: Listing
    scan: Inspection


async def the_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(the_service)]


async def authenticated(
    service: TheService, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> Account:
    account = await run_sync(Account.with_token, service.settings.data, bearer.credentials)
    if account is None:
        raise HTTPException(401, "That token is not valid", {"WWW-Authenticate": "Bearer"})
    return account


TheAccount = Annotated[Account, Depends(authenticated)]


async def the_tenant(service: TheService, account: TheAccount) -> AsyncIterator[Tenant]:
    with service.tenant(account) as tenant:
        yield tenant


TheTenant = Annotated[Tenant, Depends(the_tenant)]


@routes.put("/mods/{file_name}")
async def upload_mod(file_name: FileName, request: Request, tenant: TheTenant) -> Installed:
    """The body is one source or `.wasm` file, or a zip. It replaces a mod of the same name."""
    return Installed(*await tenant.install(file_name, await request.body()))


@routes.get("/mods")
async def list_mods(tenant: TheTenant) -> list[Listing]:
    return await tenant.mods()


@routes.delete("/mods/{name}", status_code=204)
async def delete_mod(name: str, tenant: TheTenant) -> None:
    await tenant.remove(name)


@routes.post("/turns")
async def take_turn(prompt: Said, service: TheService, tenant: TheTenant) -> StreamingResponse:
    """Streams events, one JSON object a line. The last is `done` or `error`."""
    channel = await service.start_turn(tenant, prompt.text)
    return StreamingResponse(channel.lines(), media_type="application/x-ndjson")


@routes.post("/answers/{question}", status_code=204)
async def answer_question(question: str, answer: Said, tenant: TheTenant) -> None:
    if tenant.channel is None or not tenant.channel.answer(question, answer.text):
        raise HTTPException(404, "No such question is open")


@routes.get("/transcript")
async def read_transcript(tenant: TheTenant) -> list[Message]:
    return await run_sync(tenant.account.transcript)


def create_app(settings: Settings, *checks: params.Depends) -> FastAPI:
    """`checks` run before every route."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with open_service(settings) as app.state.service:
            yield

    app = FastAPI(title="A server agent with mods", lifespan=lifespan)
    app.include_router(routes, dependencies=checks)
    # It counts the bytes as they arrive, whatever Content-Length says.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=settings.upload_bytes)

    @app.exception_handler(Refused)
    async def refuse(request: Request, error: Refused) -> JSONResponse:
        scan = {} if error.scan is None else {"scan": asdict(error.scan)}
        return JSONResponse({"detail": str(error), **scan}, error.status)

    @app.exception_handler(RequestValidationError)
    async def reject(request: Request, error: RequestValidationError) -> JSONResponse:
        # The default echoes the input, and fails on text that UTF-8 cannot hold.
        faults = [f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()]
        return JSONResponse({"detail": "; ".join(faults)}, 422)

    return app
