"""What the server keeps of a tenant, in one folder. Its installed mods are in modhost's store.

    token.sha256   grants.toml   workspace/   conversations/NAME/{transcript.jsonl, mods/}

These functions block. Every file is replaced in one step, so replicas that share the folder never
read half of one.
"""

import hashlib
import hmac
import os
import re
import secrets
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from modhost import Grants

from .messages import Message

_TENANT = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")
_TRANSCRIPT_BYTES = 256 << 10
_TURN = TypeAdapter(list[Message])


@dataclass(frozen=True)
class Account:
    name: str
    folder: Path

    @classmethod
    def named(cls, data: Path, name: str) -> Self:
        if not _TENANT.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a tenant; use a-z, 0-9 and hyphens")
        return cls(name, data.absolute() / "tenants" / name)

    @classmethod
    def with_token(cls, data: Path, token: str) -> Self | None:
        try:
            account = cls.named(data, token.partition(".")[0])
            known = (account.folder / "token.sha256").read_bytes().strip()
        except (ValueError, FileNotFoundError):
            return None
        return account if hmac.compare_digest(known, _digest(token)) else None

    def create(self) -> str | None:
        """Returns the new token, of which only a hash is kept, or None if there is one already."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for part in ("workspace", "conversations"):
            (self.folder / part).mkdir(exist_ok=True)
        if (self.folder / "token.sha256").exists():
            return None
        token = f"{self.name}.{secrets.token_urlsafe(32)}"
        _replace(self.folder / "token.sha256", _digest(token))
        return token

    @property
    def workspace(self) -> Path:
        return self.folder / "workspace"

    def grants(self) -> Grants:
        """The operator writes this file. No request can reach it."""
        try:
            return Grants.from_toml(self.folder / "grants.toml")
        except FileNotFoundError:
            return Grants()

    def history(self, conversation: str) -> "History":
        return History(self.folder / "conversations" / conversation)

    def conversations(self) -> list[str]:
        return sorted(path.name for path in (self.folder / "conversations").iterdir())


@dataclass(frozen=True)
class History:
    """What lasts of one conversation."""

    folder: Path

    def create(self) -> None:
        (self.folder / "mods").mkdir(parents=True, exist_ok=True)

    def mods(self) -> list[Path]:
        """Those that its model wrote and its person approved, oldest first."""
        return sorted((self.folder / "mods").glob("*.py"), key=lambda path: path.stat().st_mtime_ns)

    def add_mod(self, name: str, source: str) -> None:
        _replace(self.folder / "mods" / f"{name}.py", source.encode())

    def transcript(self) -> list[Message]:
        return [message for turn in self._turns() for message in _TURN.validate_json(turn)]

    def add_turn(self, messages: list[Message]) -> None:
        """The oldest turns make room, whole, so that no tool call is parted from its result."""
        turns = [*self._turns(), _TURN.dump_json(messages)]
        size = sum(map(len, turns))
        while size > _TRANSCRIPT_BYTES and len(turns) > 1:
            size -= len(turns.pop(0))
        _replace(self.folder / "transcript.jsonl", b"\n".join(turns) + b"\n")

    def _turns(self) -> list[bytes]:
        try:
            return (self.folder / "transcript.jsonl").read_bytes().splitlines()
        except FileNotFoundError:
            return []


def create_accounts(data: Path, names: list[str]) -> None:
    for account in [Account.named(data, name) for name in names]:
        if token := account.create():
            print(f"Token of {account.name} (shown only once): {token}", flush=True)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).hexdigest().encode()


def _replace(path: Path, content: bytes) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
