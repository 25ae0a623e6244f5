"""The HTTP interface. The tenant always comes from the token, never from the path or the body."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import PurePath
from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, params
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, StringConstraints
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from modhost import InstalledMod, LoadError, Record, Tenant

from .accounts import Account
from .conversation import Refused
from .messages import Message
from .service import Service, open_service
from .settings import Settings

routes = APIRouter()
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=60)]


class Said(BaseModel):
    text: str = Field(min_length=1, max_length=100_000)


class Choice(BaseModel):
    version: int


class Listing(BaseModel, from_attributes=True):
    """What a tenant is shown of an `InstalledMod`. Grants would name the server's folders."""

    id: str
    name: str
    version: int
    active: bool
    shadow: bool
    warnings: tuple[str, ...]


async def the_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(the_service)]


async def authenticated(
    service: TheService, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]
) -> AsyncIterator[Account]:
    account = await run_sync(Account.with_token, service.settings.data, bearer.credentials)
    if account is None:
        raise HTTPException(401, "That token is not valid", {"WWW-Authenticate": "Bearer"})
    with service.request_of(account):
        yield account


TheAccount = Annotated[Account, Depends(authenticated)]


async def the_tenant(service: TheService, account: TheAccount) -> Tenant:
    return service.host.tenant(account.name)


TheTenant = Annotated[Tenant, Depends(the_tenant)]


@routes.put("/mods/{file}", response_model=Listing)
async def upload_mod(
    file: Name, request: Request, account: TheAccount, tenant: TheTenant, shadow: bool = False
) -> InstalledMod:
    """The body is one source or `.wasm` file, or a zip. The file's stem is the mod's id."""
    content, grants = await request.body(), await run_sync(account.grants)
    id = PurePath(file).stem
    return await tenant.install(content, filename=file, id=id, grants=grants, shadow=shadow)


@routes.get("/mods", response_model=list[Listing])
async def list_mods(tenant: TheTenant) -> list[InstalledMod]:
    return await tenant.mods()


@routes.get("/mods/{id}/versions", response_model=list[Listing])
async def list_versions(id: Name, tenant: TheTenant) -> list[InstalledMod]:
    return await tenant.versions(id)


@routes.put("/mods/{id}/active", response_model=Listing)
async def activate(id: Name, to: Choice, account: TheAccount, tenant: TheTenant) -> InstalledMod:
    # A version brings its own grants, which the operator may have taken away since.
    grants, versions = await run_sync(account.grants), await tenant.versions(id)
    if any(each.version == to.version and each.grants != grants for each in versions):
        raise Refused(409, "The grants have changed since that version; upload it again")
    return await tenant.activate(id, to.version)


@routes.delete("/mods/{id}", status_code=204)
async def delete_mod(id: Name, tenant: TheTenant) -> None:
    if not await tenant.versions(id):
        raise HTTPException(404, "There is no mod with that id")
    await tenant.remove(id, erase=True)


@routes.get("/records")
async def list_records(tenant: TheTenant) -> list[Record]:
    return await tenant.records()


@routes.get("/conversations")
async def list_conversations(account: TheAccount) -> list[str]:
    return await run_sync(account.conversations)


@routes.post("/conversations/{name}/turns")
async def take_turn(
    name: Name, prompt: Said, service: TheService, account: TheAccount
) -> StreamingResponse:
    """Streams events, one JSON object a line. The last is `done` or `error`."""
    known, most = await run_sync(account.conversations), service.settings.conversations_per_tenant
    if name not in known and len(known) >= most:
        raise Refused(409, f"A tenant may have {most} conversations")
    channel = service.start_turn(account, name, prompt.text)
    return StreamingResponse(channel.lines(), media_type="application/x-ndjson")


@routes.post("/conversations/{name}/answers/{question}", status_code=204)
async def answer_question(
    name: Name, question: str, answer: Said, service: TheService, account: TheAccount
) -> None:
    conversation = service.conversations.get((account.name, name))
    channel = conversation and conversation.channel
    if not channel or not channel.answer(question, answer.text):
        raise HTTPException(404, "No such question is open")


@routes.get("/conversations/{name}/transcript")
async def read_transcript(name: Name, account: TheAccount) -> list[Message]:
    return await run_sync(account.history(name).transcript)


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
        return JSONResponse({"detail": str(error)}, error.status)

    @app.exception_handler(LoadError)
    async def explain(request: Request, error: LoadError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    async def reject(request: Request, error: RequestValidationError) -> JSONResponse:
        # The default echoes the input, and fails on text that UTF-8 cannot hold.
        faults = [f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()]
        return JSONResponse({"detail": "; ".join(faults)}, 422)

    return app
