"""One tenant's session, kept in step with the mods in its account.

The account is the truth and the session a cache of it. It is compared before every use, so it
can be closed at any quiet moment, and it catches up with what another replica has changed.
"""

import secrets
import time
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from modhost import Grants, Host, Inspection, LoadError, Mod, Notice, Question, Session

from .accounts import Account, Upload
from .channel import Channel
from .settings import Settings


class Refused(Exception):
    """A request that the tenant has to put right."""

    def __init__(self, status: int, why: str, scan: Inspection | None = None) -> None:
        super().__init__(why)
        self.status = status
        self.scan = scan


@dataclass(frozen=True)
class Listing:
    name: str
    id: str
    guard: bool
    status: str  # A mod's own status, or "failed" if it could not be loaded.
    refusing: bool
    error: str | None


class Tenant:
    def __init__(self, host: Host, settings: Settings, account: Account) -> None:
        self.account = account
        self.channel: Channel | None = None  # Of the turn that is running.
        self._host = host
        self._settings = settings
        self._lock = anyio.Lock()
        self._session: Session | None = None
        self._grants = Grants()
        self._uploads: dict[str, Upload] = {}  # By name, as in the account.
        self._loaded: dict[str, tuple[Mod, str]] = {}  # By id: the mod, and the file that it runs.
        self._errors: dict[str, str] = {}  # By id: why the account's version is not running.

    async def begin_turn(self) -> tuple[Session, Channel]:
        async with self._lock:
            if self.channel is not None:
                raise Refused(409, "A turn is running already")
            session = await self._catch_up()
            for upload in self._uploads.values():
                if upload.guard and (error := self._errors.get(upload.id)):
                    why = f"The guard {upload.name} did not load; replace or delete it. {error}"
                    raise Refused(409, why)
            self.channel = Channel(self._settings.question_seconds)
        for upload in self._uploads.values():
            if error := self._errors.get(upload.id):
                self.channel.show(Notice("failure", upload.name, error))
        return session, self.channel

    def end_turn(self) -> None:
        if self.channel is not None:
            self.channel.close()
        self.channel = None

    async def mods(self) -> list[Listing]:
        async with self._lock:
            await self._catch_up()
            return [self._listing(upload) for upload in self._uploads.values()]

    async def install(self, file_name: str, content: bytes) -> tuple[Listing, Inspection]:
        """Add a mod, or replace the one of that name. If it is refused, nothing has changed."""
        async with self._lock:
            session, scan = await self._catch_up(), None
            file = await run_sync(self.account.save_file, file_name, content)
            try:
                scan = await self._host.inspect(
                    self.account.path_of(file), tenant=self.account.name, grants=self._grants
                )
                old = self._uploads.get(scan.name)
                upload = self._describe(scan, file, old)
                await self._load(session, upload)
            except BaseException as error:
                self.account.discard_file(file)
                if isinstance(error, LoadError):
                    raise Refused(422, self._explain(error, file), scan) from None
                raise
            await run_sync(self.account.record, upload)
            if old is not None:
                await run_sync(self.account.discard_file, old.file)
            return self._listing(upload), scan

    async def remove(self, name: str) -> None:
        async with self._lock:
            uploads = [each for each in await run_sync(self.account.uploads) if each.name == name]
            if not uploads:
                raise Refused(404, "There is no mod of that name")
            for upload in uploads:
                await run_sync(self.account.forget, upload)
            await self._catch_up()

    async def aclose(self) -> None:
        session, self._session = self._session, None
        self._loaded.clear()
        if session is not None:
            await session.aclose()

    def _describe(self, scan: Inspection, file: str, old: Upload | None) -> Upload:
        if old is not None:
            return old.model_copy(update={"file": file, "guard": scan.guard})
        if len(self._uploads) >= (most := self._settings.mods_per_tenant):
            raise Refused(409, f"A tenant may have {most} mods; delete one first", scan)
        id = secrets.token_hex(8)
        return Upload(id=id, name=scan.name, file=file, guard=scan.guard, added_ns=time.time_ns())

    async def _catch_up(self) -> Session:
        grants = await run_sync(self.account.grants)
        uploads = await run_sync(self.account.uploads)
        # A mod keeps the grants that it was loaded with, so new ones take a new session.
        if self._session is None or (grants != self._grants and self.channel is None):
            await self.aclose()
            self._grants = grants
            self._session = await self._open()
        self._uploads = {upload.name: upload for upload in uploads}
        self._errors.clear()
        for id in self._loaded.keys() - {upload.id for upload in uploads}:
            await self._loaded.pop(id)[0].unload()
        for upload in uploads:
            try:
                await self._load(self._session, upload)
            except LoadError as error:
                self._errors[upload.id] = self._explain(error, upload.file)
        return self._session

    async def _open(self) -> Session:
        session = self._host.session(
            self.account.name, ask=self._ask, on_notice=self._show, cwd=self.account.workspace
        )
        try:
            if self._settings.policy is not None:
                await session.load(self._settings.policy, tier="prepend", id="policy")
        except BaseException:
            await session.aclose()
            raise
        return session

    async def _load(self, session: Session, upload: Upload) -> None:
        path = self.account.path_of(upload.file)
        mod, running = self._loaded.get(upload.id, (None, ""))
        if mod is None:
            mod = await session.load(path, id=upload.id, grants=self._grants)
        elif running != upload.file:
            if mod.status == "suspended":  # A reload would lift what only the operator should.
                raise LoadError(f"{mod.name} is suspended, since its worker kept dying")
            await mod.reload(path)  # The old version serves until the new one is ready.
        self._loaded[upload.id] = (mod, upload.file)
        self._errors.pop(upload.id, None)

    def _listing(self, upload: Upload) -> Listing:
        if error := self._errors.get(upload.id):
            return Listing(upload.name, upload.id, upload.guard, "failed", upload.guard, error)
        mod, _ = self._loaded[upload.id]
        return Listing(upload.name, upload.id, upload.guard, mod.status, mod.refusing, None)

    def _explain(self, error: LoadError, file: str) -> str:
        return str(error).replace(str(self.account.path_of(file)), Path(file).name)

    async def _ask(self, question: Question) -> str | None:
        return None if self.channel is None else await self.channel.ask(question)

    def _show(self, notice: Notice) -> None:
        if self.channel is not None:
            self.channel.show(notice)
