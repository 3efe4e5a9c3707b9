"""Encrypts a shared server's secrets, with a key that is never in the database.

The key comes from the operator's token, which every replica has. A value is bound to its owner and
its name, so one that is copied to another row does not decrypt.
"""

from __future__ import annotations

import hashlib
import json
import logging
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from muster.model.errors import NotFound, quoted
from muster.model.secrets import SecretInfo
from muster.store.auth.secrets import EncryptedSecret, SecretRows

_NONCE_SIZE = 12

logger = logging.getLogger(__name__)


class EncryptedSecretStore:
    def __init__(self, rows: SecretRows, tokens: Sequence[str]) -> None:
        """The first token encrypts. The others only decrypt what they once encrypted."""
        self._rows = rows
        self._keys = dict(map(_key_from, tokens))
        self._current = next(iter(self._keys))

    def put(self, user: str, name: str, value: str) -> SecretInfo:
        self._rows.put(row := self._encrypt(user, name, value, time.time()))
        return _info(row.name, row.updated_at)

    def listed(self, user: str) -> list[SecretInfo]:
        return [_info(*each) for each in self._rows.names_of(user)]

    def read(self, user: str, name: str) -> str | None:
        row = self._rows.find(user, name)
        return self._decrypt(row) if row else None

    def remove(self, user: str, name: str) -> bool:
        return self._rows.remove(user, name)

    def reencrypt(self) -> None:
        """Re-encrypts all with the first token, after which the others are not needed."""
        unreadable = 0
        for row in self._rows.under_other_keys(self._current):
            try:
                value = self._decrypt(row)
            except NotFound:
                unreadable += 1
            else:
                new = self._encrypt(row.owner, row.name, value, row.updated_at)
                self._rows.replace_if_unchanged(row, new)
        if unreadable:
            fix = "add the former token to the token file as a second line"
            logger.warning("cannot decrypt %d of the users' secrets; %s", unreadable, fix)

    def _encrypt(self, user: str, name: str, value: str, at: float) -> EncryptedSecret:
        key, nonce = self._keys[self._current], secrets.token_bytes(_NONCE_SIZE)
        content = key.encrypt(nonce, value.encode(), _associated_data(user, name))
        return EncryptedSecret(user, name, self._current, b64encode(nonce + content).decode(), at)

    def _decrypt(self, row: EncryptedSecret) -> str:
        with suppress(KeyError, ValueError, InvalidTag):
            key, stored = self._keys[row.key_id], b64decode(row.content)
            nonce, content = stored[:_NONCE_SIZE], stored[_NONCE_SIZE:]
            return key.decrypt(nonce, content, _associated_data(row.owner, row.name)).decode()
        raise NotFound(
            f"this server's key does not decrypt the secret {quoted(row.name)}; set it anew"
        )


def _key_from(token: str) -> tuple[str, AESGCM]:
    """Slow on purpose, so that a stolen backup is no quick way to guess the token."""
    derived = hashlib.scrypt(token.encode(), salt=b"muster secrets", n=2**14, r=8, p=1, dklen=36)
    return derived[32:].hex(), AESGCM(derived[:32])


def _associated_data(user: str, name: str) -> bytes:
    return json.dumps([user, name]).encode()


def _info(name: str, at: float) -> SecretInfo:
    return SecretInfo(name, datetime.fromtimestamp(at, UTC))
