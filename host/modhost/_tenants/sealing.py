"""Encrypts sensitive options with the embedder's key, before they reach the store."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import orjson

from modhost._base.errors import LoadError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

SecretKey = str | bytes
_SHORTEST_KEY = 32
_NONCE_BYTES = 12


class Sealer:
    """The first key encrypts and any of them decrypts, so that a key can be replaced."""

    def __init__(self, keys: SecretKey | Sequence[SecretKey] | None) -> None:
        listed = [keys] if isinstance(keys, str | bytes) else keys or ()
        self._ciphers = [_cipher(key) for key in listed]

    def seal(self, tenant: str, id: str, options: dict[str, Any]) -> bytes:
        if not options:
            return b""
        if not self._ciphers:
            raise LoadError(
                f"{id}: the option {min(options)} is sensitive, and this server has no key to "
                "encrypt it with; its operator must set Host(secret_key=...)"
            )
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._ciphers[0].encrypt(nonce, orjson.dumps(options), _owner(tenant, id))

    def unseal(self, tenant: str, id: str, sealed: bytes) -> dict[str, Any]:
        if not sealed:
            return {}
        for cipher in self._ciphers:
            from cryptography.exceptions import InvalidTag

            with suppress(InvalidTag):
                nonce, text = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
                options: dict[str, Any] = orjson.loads(
                    cipher.decrypt(nonce, text, _owner(tenant, id))
                )
                return options
        raise LoadError(
            f"{id}: its sensitive options were encrypted with a key that this server lacks; "
            "give them again, or add that key to Host(secret_key=[...])"
        )


def _owner(tenant: str, id: str) -> bytes:
    """Authenticated with the text, so that it cannot be moved to another mod or tenant."""
    return orjson.dumps([tenant, id])


def _cipher(key: SecretKey) -> "AESGCM":
    # Imported late, since most hosts have no key and it takes time.
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    if not isinstance(key, str | bytes) or len(key) < _SHORTEST_KEY:
        raise ValueError(
            f"secret_key must be at least {_SHORTEST_KEY} random characters or bytes, "
            "such as those of secrets.token_urlsafe()"
        )
    material = key.encode() if isinstance(key, str) else key
    return AESGCM(HKDF(SHA256(), 32, None, b"modhost options").derive(material))
