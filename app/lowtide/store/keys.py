"""API keys. Only a key's SHA-256 is kept: it has 256 random bits, so a slow hash adds nothing.

Invariant: no row is ever deleted. So once a key has been made, the service asks for one for good.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Set
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from sqlalchemy import Select, bindparam, func, select, update

from lowtide.contract.errors import BadInput
from lowtide.contract.record import Record
from lowtide.store.database import Database
from lowtide.store.errors import NotFound
from lowtide.store.redaction import KEY_PREFIX, redacted
from lowtide.store.tables import DEFAULT_TENANT, KeyRow, now

_TENANT = re.compile("[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_FIRST_ID = "first"
_ANY = select(KeyRow.id).limit(1)
_HOLDER = select(KeyRow.tenant, KeyRow.operator, KeyRow.id).filter_by(
    digest=bindparam("digest"), revoked_at=None
)


@dataclass(frozen=True)
class Caller:
    tenant: str | None
    """None for a key that only reads metrics."""
    operator: bool
    key_id: str | None = None
    """None while the service has no keys."""


class KeyInfo(Record):
    id: str
    tenant: str | None
    operator: bool
    created_at: datetime
    revoked_at: datetime | None


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, tenant: str | None, *, operator: bool = False) -> str:
        """The key itself, which can't be read back later."""
        if tenant is not None:
            self._check_name(tenant)
        elif not operator:
            raise BadInput("Name the key's tenant, as in `lowtide keys create default`.")
        key = _new_key()
        row = KeyRow(id=secrets.token_hex(6), digest=_digest(key), tenant=tenant, operator=operator)
        with self._database.transaction() as tx:
            tx.add(row)
        return key

    def create_first(self) -> str | None:
        """An operator's key for the default tenant, unless there has ever been a key."""
        if self.ever_made():
            return None
        key = _new_key()
        # Callers that race collide on the id, so only one of them gets a key.
        insert = (
            self._database.upsert(KeyRow)
            .values(id=_FIRST_ID, digest=_digest(key), tenant=DEFAULT_TENANT, operator=True)
            .on_conflict_do_nothing()
        )
        with self._database.transaction() as tx:
            return key if tx.scalar(insert.returning(KeyRow.id)) else None

    def ever_made(self) -> bool:
        with self._database.connection(atomic=False) as connection:
            return connection.scalar(_ANY) is not None

    def holder(self, key: str) -> Caller | None:
        """None if the key is unknown or revoked. Never cached, so revoking takes effect at once."""
        with self._database.connection(atomic=False) as connection:
            row = connection.execute(_HOLDER, {"digest": _digest(key)}).first()
        return None if row is None else Caller(*row)

    def lapsed(self, key_ids: Set[str | None]) -> set[str | None]:
        """Those that admit nobody any more. None, which is no key, lapses with the first one."""
        lapsed: set[str | None] = {None} if None in key_ids and self.ever_made() else set()
        if ids := [key_id for key_id in key_ids if key_id is not None]:
            with self._database.connection(atomic=False) as connection:
                lapsed.update(connection.scalars(self._revoked, {"ids": json.dumps(ids)}))
        return lapsed

    @cached_property
    def _revoked(self) -> Select[str]:
        ids = self._database.json_array("ids")
        return select(KeyRow.id).where(KeyRow.id.in_(ids.select()), KeyRow.revoked_at.is_not(None))

    def all(self) -> list[KeyInfo]:
        with self._database.transaction() as tx:
            rows = tx.scalars(select(KeyRow).order_by(KeyRow.created_at))
            return [KeyInfo.model_validate(row, from_attributes=True) for row in rows]

    def revoke(self, id_or_key: str) -> KeyInfo:
        given = id_or_key.strip()
        revoke = (
            update(KeyRow)
            .where((KeyRow.id == given) | (KeyRow.digest == _digest(given)))
            .values(revoked_at=func.coalesce(KeyRow.revoked_at, now()))
        )
        with self._database.transaction() as tx:
            if given.isprintable() and (row := tx.scalar(revoke.returning(KeyRow))):
                return KeyInfo.model_validate(row, from_attributes=True)
        raise NotFound(
            f"There is no key {redacted(given)[:80]!r}. "
            "Give a whole key, or an id that `lowtide keys list` shows."
        )

    def _check_name(self, tenant: str) -> None:
        """A tenant's name is a folder in the blob store, where case may not count."""
        if not _TENANT.fullmatch(tenant):
            raise BadInput(
                f"{tenant[:80]!r} can't name a tenant. Use up to 63 ASCII letters, digits, dots, "
                "dashes and underscores, and start with a letter or a digit."
            )
        for known in {DEFAULT_TENANT, *(key.tenant for key in self.all() if key.tenant)}:
            if known != tenant and known.lower() == tenant.lower():
                raise BadInput(
                    f"{tenant} differs only in case from the tenant {known}. "
                    "Write it that way, or choose another name."
                )


def _new_key() -> str:
    return KEY_PREFIX + secrets.token_hex(32)


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()
