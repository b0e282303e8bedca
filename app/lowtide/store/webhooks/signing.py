"""A tenant's signing secret, and the headers that it signs."""

import secrets
from base64 import b64encode
from datetime import timedelta

from sqlalchemy import select
from standardwebhooks import Webhook

from lowtide.contract.webhooks import WebhookSecret
from lowtide.store.database import Database
from lowtide.store.tables import WebhookSecretRow, now

_PREFIX = "whsec_"
_KEY_BYTES = 32
_OVERLAP = timedelta(days=1)


class Signer:
    def __init__(self, database: Database, tenant: str) -> None:
        self._database = database
        self._tenant = tenant

    def secret(self) -> WebhookSecret:
        return _view(self._row())

    def rotate(self) -> WebhookSecret:
        """The old secret signs beside the new for a day, so that receivers can change over."""
        fresh = _new_secret()
        changes = {
            "secret": fresh,
            "previous": WebhookSecretRow.secret,
            "previous_expires_at": now() + _OVERLAP,
        }
        statement = (
            self._database.upsert(WebhookSecretRow)
            .values(tenant=self._tenant, secret=fresh)
            .on_conflict_do_update(index_elements=["tenant"], set_=changes)
        )
        with self._database.transaction() as tx:
            return _view(tx.scalars(statement.returning(WebhookSecretRow)).one())

    def headers(self, message_id: str, body: str) -> dict[str, str]:
        row, sent_at = self._row(), now()
        signing = [row.secret, row.previous] if row.previous and _overlaps(row) else [row.secret]
        signatures = (Webhook(secret).sign(message_id, sent_at, body) for secret in signing)
        return {
            "webhook-id": message_id,
            "webhook-timestamp": str(int(sent_at.timestamp())),
            "webhook-signature": " ".join(signatures),
        }

    def _row(self) -> WebhookSecretRow:
        """The secret is made on first use."""
        first = self._database.upsert(WebhookSecretRow)
        first = first.values(tenant=self._tenant, secret=_new_secret()).on_conflict_do_nothing()
        with self._database.transaction() as tx:
            if row := tx.get(WebhookSecretRow, self._tenant):
                return row
            tx.execute(first)
            return tx.scalars(select(WebhookSecretRow).filter_by(tenant=self._tenant)).one()


def _new_secret() -> str:
    return _PREFIX + b64encode(secrets.token_bytes(_KEY_BYTES)).decode()


def _overlaps(row: WebhookSecretRow) -> bool:
    return row.previous_expires_at is not None and row.previous_expires_at > now()


def _view(row: WebhookSecretRow) -> WebhookSecret:
    expiry = row.previous_expires_at if _overlaps(row) else None
    return WebhookSecret(secret=row.secret, previous_expires_at=expiry)
