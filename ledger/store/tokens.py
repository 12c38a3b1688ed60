"""Bearer tokens. Only a digest of each secret is stored."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Literal

import msgspec
from sqlalchemy import bindparam, exc, func, insert, select, update

from ledger.db.database import Database
from models.claimants import Claimant
from models.tables import Moment, tokens

Access = Literal["read", "write", "claim"]

# Lets a secret scanner, or a person, tell what the text is.
_PREFIX = "podstow_"
_CLAIM_PREFIX = f"{_PREFIX}claim_"


class NameTaken(Exception):
    """A name is never used twice, so that a request's submitter stands for one token for good."""


@dataclass(frozen=True, slots=True)
class Token:
    name: str
    digest: str
    access: Access
    clusters: frozenset[str] | None  # None: all, including those yet to come
    created_at: datetime
    revoked_at: datetime | None
    claimant: Claimant | None = None  # set for a claim token, and for no other


def digest_of(secret: str) -> str:
    # 256 random bits cannot be guessed, so neither a salt nor a slow hash would add anything.
    digest = sha256(secret.encode()).hexdigest()
    # An API process of version 1 would take a claim token for a read token, so it must not find one.
    return f"claim:{digest}" if secret.startswith(_CLAIM_PREFIX) else digest


def create_token(
    database: Database,
    name: str,
    access: Access,
    clusters: Collection[str] | None,
    claimant: Claimant | None = None,
) -> str:
    """The secret, which cannot be had again. Raises NameTaken."""
    secret = (_CLAIM_PREFIX if access == "claim" else _PREFIX) + secrets.token_hex(32)
    statement = insert(tokens).values(
        name=name,
        digest=digest_of(secret),
        access=access,
        clusters=None if clusters is None else sorted(set(clusters)),
        created_at=datetime.now(UTC),
        claimant=msgspec.to_builtins(claimant),
    )
    try:
        with database.write_each() as connection:
            connection.execute(statement)
    except exc.IntegrityError:
        raise NameTaken(name) from None
    return secret


def revoke_token(database: Database, name: str) -> bool:
    """Whether there is such a token. Its row stays, since an empty table opens the service to loopback."""
    first_time = func.coalesce(tokens.c.revoked_at, bindparam("now", datetime.now(UTC), Moment))
    statement = update(tokens).where(tokens.c.name == name).values(revoked_at=first_time)
    with database.write_each() as connection:
        return connection.execute(statement).rowcount > 0


def read_tokens(database: Database) -> list[Token]:
    """Every token ever made, by name."""
    with database.read_each() as connection:
        rows = connection.execute(select(tokens).order_by(tokens.c.name)).all()
    return [
        Token(
            row.name,
            row.digest,
            row.access,
            None if row.clusters is None else frozenset(row.clusters),
            row.created_at,
            row.revoked_at,
            msgspec.convert({**(row.claimant or {}), "name": row.name}, Claimant)
            if row.access == "claim"
            else None,
        )
        for row in rows
    ]
