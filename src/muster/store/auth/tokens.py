"""Tokens, stored as their SHA-256. They are random and long, so a slow hash would add nothing."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, RowMapping, bindparam, func, select

from muster.model.auth.identity import TokenKind
from muster.store.db.transactions import Transactions
from muster.store.tables import tokens

_PARENTS = tokens.alias()
_FIND = (
    select(tokens, _PARENTS.c.id.label("valid_parent"))
    .outerjoin(_PARENTS, _PARENTS.c.id == tokens.c.parent)
    .where(tokens.c.digest.in_(bindparam("digests", expanding=True)))
)


@dataclass(frozen=True, slots=True)
class Token:
    id: str
    kind: TokenKind
    name: str
    user: str
    groups: tuple[str, ...]
    created_at: float
    expires_at: float
    parent: str | None = None  # the token that it was made with, and is revoked with
    federated: bool = False  # its groups are the identity provider's
    used_at: float | None = None


class Tokens:
    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions

    def add(self, token: Token, secret: str) -> None:
        with self._transactions.writing() as connection:
            connection.execute(tokens.delete().where(tokens.c.expires_at < token.created_at))
            connection.execute(tokens.insert(), asdict(token) | {"digest": digest(secret)})

    def find(self, secret: str, now: float) -> Token | None:
        """None if it has expired, or its parent has been revoked."""
        return self.by_digest([key := digest(secret)], now).get(key)

    def by_digest(self, digests: Sequence[str], now: float) -> dict[str, Token]:
        """Like `find`, for many."""
        with self._transactions.reading() as connection:
            found = connection.execute(_FIND, {"digests": digests}).mappings().all()
        valid = (row for row in found if row["valid_parent"] or not is_stored(row["parent"]))
        return {row["digest"]: _read(row) for row in valid if row["expires_at"] > now}

    def redeem(self, secret: str, kind: TokenKind, now: float) -> Token | None:
        """Deletes and returns a single-use token. Only one caller, on any replica, gets it."""
        filters = (
            tokens.c.digest == digest(secret),
            tokens.c.kind == kind,
            tokens.c.expires_at > now,
        )
        with self._transactions.writing() as connection:
            row = connection.execute(tokens.delete().where(*filters).returning(tokens)).first()
        return _read(row._mapping) if row else None

    def listed(self, user: str | None, now: float) -> list[Token]:
        kinds = [kind for kind in TokenKind if kind.signs_in]
        query = select(tokens).where(tokens.c.expires_at > now, tokens.c.kind.in_(kinds))
        if user is not None:
            query = query.where(tokens.c.user == user)
        with self._transactions.reading() as connection:
            found = connection.execute(query.order_by(tokens.c.created_at))
            return [*map(_read, found.mappings())]

    def expiry_of(self, token_id: str) -> float:
        """0 for one that has been revoked."""
        with self._transactions.reading() as connection:
            return (
                connection.scalar(select(tokens.c.expires_at).where(tokens.c.id == token_id)) or 0
            )

    def count(self, user: str, now: float) -> int:
        query = select(func.count()).where(tokens.c.user == user, tokens.c.expires_at > now)
        with self._transactions.reading() as connection:
            return connection.execute(query).scalar_one()

    def revoke(self, *, token_id: str | None = None, user: str | None = None) -> int:
        """Deletes the tokens that match, and their descendants. Returns how many matched."""
        filters: list[ColumnElement[bool]] = [tokens.c.id == token_id] if token_id else []
        filters += [tokens.c.user == user] if user else []
        if not filters:
            return 0
        delete = tokens.delete().returning(tokens.c.id)
        with self._transactions.writing() as connection:
            deleted = matched = connection.scalars(delete.where(*filters)).all()
            while deleted:
                deleted = connection.scalars(delete.where(tokens.c.parent.in_(deleted))).all()
        return len(matched)

    def set_groups(self, user: str, groups: Sequence[str]) -> None:
        filters = tokens.c.user == user, tokens.c.federated
        with self._transactions.writing() as connection:
            connection.execute(tokens.update().where(*filters).values(groups=list(groups)))

    def mark_used(self, ids: Sequence[str], now: float) -> None:
        with self._transactions.writing() as connection:
            connection.execute(tokens.update().where(tokens.c.id.in_(ids)).values(used_at=now))


OPERATOR = "operator"  # prefix of the id of the operator's token, which is not stored


def is_stored(token_id: str | None) -> bool:
    return token_id is not None and not token_id.startswith(OPERATOR)


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _read(row: RowMapping) -> Token:
    fields = {name: row[name] for name in Token.__dataclass_fields__}
    fields.update(kind=TokenKind(row["kind"]), groups=tuple(row["groups"]))
    return Token(**fields)
