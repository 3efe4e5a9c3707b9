"""The rows of a shared server's secrets. What is stored here has been encrypted already."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, and_, select

from muster.store.db.transactions import Transactions
from muster.store.tables import secrets


@dataclass(frozen=True, slots=True)
class EncryptedSecret:
    owner: str
    name: str
    key_id: str
    content: str
    updated_at: float


class SecretRows:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def put(self, secret: EncryptedSecret) -> None:
        with self._transactions.writing() as connection:
            connection.execute(secrets.delete().where(_matches(secret.owner, secret.name)))
            connection.execute(secrets.insert(), asdict(secret))

    def replace_if_unchanged(self, old: EncryptedSecret, new: EncryptedSecret) -> None:
        unchanged = _matches(old.owner, old.name), secrets.c.content == old.content
        with self._transactions.writing() as connection:
            connection.execute(secrets.update().where(*unchanged).values(asdict(new)))

    def remove(self, owner: str, name: str) -> bool:
        with self._transactions.writing() as connection:
            return connection.execute(secrets.delete().where(_matches(owner, name))).rowcount > 0

    def find(self, owner: str, name: str) -> EncryptedSecret | None:
        return next(iter(self._where(_matches(owner, name))), None)

    def names_of(self, owner: str) -> list[tuple[str, float]]:
        """Each with the time when it was set."""
        query = select(secrets.c.name, secrets.c.updated_at).where(secrets.c.owner == owner)
        with self._transactions.reading() as connection:
            return sorted((name, at) for name, at in connection.execute(query))

    def under_other_keys(self, key_id: str) -> list[EncryptedSecret]:
        return self._where(secrets.c.key_id != key_id)

    def _where(self, condition: ColumnElement[bool]) -> list[EncryptedSecret]:
        with self._transactions.reading() as connection:
            found = connection.execute(select(secrets).where(condition)).mappings()
            return [EncryptedSecret(**row) for row in found]


def _matches(owner: str, name: str) -> ColumnElement[bool]:
    return and_(secrets.c.owner == owner, secrets.c.name == name)
