"""Makes a submit safe to repeat. A key is kept on its job's row, and lasts as long as the job."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import bindparam, select
from sqlalchemy.exc import IntegrityError

from lowtide.contract.errors import LowtideError
from lowtide.store.database import Database
from lowtide.store.errors import KeyReused
from lowtide.store.tables import JobRow

_Answer = TypeVar("_Answer")
_HOLDER = select(JobRow.id, JobRow.request_hash).filter_by(
    tenant=bindparam("tenant"), idempotency_key=bindparam("key")
)


@dataclass(frozen=True)
class Ticket:
    """The columns that mark a job as the answer to one request."""

    idempotency_key: str | None = None
    request_hash: str | None = None

    @classmethod
    def of(cls, key: str | None, *request: object) -> "Ticket":
        if key is None:
            return cls()
        return cls(key, hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest())


def once(
    database: Database,
    tenant: str,
    ticket: Ticket,
    submit: Callable[[], _Answer],
    replay: Callable[[str], _Answer],
) -> _Answer:
    """Submit, unless the ticket has a job already. `replay` then answers from that job's id."""
    if job_id := _earlier(database, tenant, ticket):
        return replay(job_id)
    try:
        return submit()
    except (IntegrityError, LowtideError):
        # The winner of a race has taken the key, and maybe the session or the queue's last place.
        if job_id := _earlier(database, tenant, ticket):
            return replay(job_id)
        raise


def _earlier(database: Database, tenant: str, ticket: Ticket) -> str | None:
    if (key := ticket.idempotency_key) is None:
        return None
    with database.connection(atomic=False) as connection:
        job = connection.execute(_HOLDER, {"tenant": tenant, "key": key}).first()
    if job is not None and job.request_hash != ticket.request_hash:
        raise KeyReused(
            f"The Idempotency-Key {key!r} came with another request, which made job {job.id}. "
            "Repeat that request as it was, or give this one a new key."
        )
    return job and job.id
