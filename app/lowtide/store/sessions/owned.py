"""A tenant's sessions, as their owner sees them: create, read, call and delete."""

import json
import re
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

from sqlalchemy import ColumnElement, delete, func, select, tuple_, update

from lowtide.contract.jobs import JobOptions, JobType
from lowtide.contract.sessions import (
    Call,
    EvaluateOptions,
    Log,
    NewSession,
    SessionPage,
    SessionState,
    SessionSummary,
)
from lowtide.contract.wording import counted
from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.cursors import cursor_at, place_of
from lowtide.store.database import Transaction
from lowtide.store.database.locks import take_lock
from lowtide.store.errors import Conflict, NotFound
from lowtide.store.jobs.idempotency import Ticket, once
from lowtide.store.jobs.removal import hold_needs
from lowtide.store.queue.shares import enter_queue
from lowtide.store.quota import Quota
from lowtide.store.sessions.expiry import IDLE, next_expiry
from lowtide.store.tables import JobRow, SessionRow, now
from lowtide.store.uploads import Uploads

_SESSION_ID = re.compile("[0-9a-f]{32}")


@dataclass(frozen=True)
class SessionWork:
    """A call, and the job that is to make it."""

    call: Call
    type: JobType = "evaluate"
    options: JobOptions = field(default_factory=EvaluateOptions)
    inputs_id: str | None = None


class Sessions:
    def __init__(self, backends: Backends, tenant: str) -> None:
        self._backends = backends
        self._transaction = backends.database.transaction
        self._tenant = tenant

    def create(self, request: NewSession) -> SessionState:
        log = Log(seed=request.seed, opset=request.opset).model_dump(mode="json")
        row = SessionRow(
            id=uuid4().hex, tenant=self._tenant, log=log, expires_at=next_expiry(self._backends)
        )
        most = self._backends.settings.max_sessions
        with self._transaction() as tx:
            take_lock(self._backends.database, tx, self._tenant, "sessions")
            tx.add(row)
            tx.flush()
            if tx.execute(select(func.count()).where(self._alive())).scalar_one() > most:
                raise Conflict(
                    f"You have reached the limit of {counted(most, 'session')}. Delete one that "
                    "GET /v1/sessions lists, or wait for one to expire."
                )
        return SessionState.model_validate(row, from_attributes=True)

    def get(self, session_id: str) -> SessionState:
        with self._transaction() as tx:
            row = self._find(tx, session_id)
        return SessionState.model_validate(row, from_attributes=True)

    def page(self, limit: int, cursor: str | None = None) -> SessionPage:
        columns = (getattr(SessionRow, name) for name in SessionSummary.model_fields)
        query = select(*columns).where(self._alive()).limit(limit + 1)
        query = query.order_by(SessionRow.created_at.desc(), SessionRow.id.desc())
        if cursor:
            place = place_of(cursor, _SESSION_ID.pattern)
            query = query.where(tuple_(SessionRow.created_at, SessionRow.id) < place)
        with self._transaction() as tx:
            rows = tx.execute(query).all()
        items = [SessionSummary.model_validate(row, from_attributes=True) for row in rows[:limit]]
        next_cursor = cursor_at(items[-1].created_at, items[-1].id) if len(rows) > limit else None
        return SessionPage(items=items, next_cursor=next_cursor)

    def call(self, session_id: str, work: SessionWork, idempotency_key: str | None = None) -> str:
        """Queue the call's job, and return its id."""
        given = (part.model_dump_json(exclude_defaults=True) for part in (work.call, work.options))
        ticket = Ticket.of(idempotency_key, session_id, work.type, work.inputs_id, *given)
        queue = partial(self._queue, session_id, work, ticket)
        return once(self._backends.database, self._tenant, ticket, queue, replay=str)

    def _queue(self, session_id: str, work: SessionWork, ticket: Ticket) -> str:
        if work.inputs_id is not None:
            Uploads(self._backends, self._tenant).get("tensors", work.inputs_id)
        job_id = uuid4().hex
        job = JobRow(
            id=job_id,
            tenant=self._tenant,
            type=work.type,
            status="queued",
            graph_id=job_id,
            graph_name=f"session {session_id}",
            inputs_id=work.inputs_id,
            options=work.options.model_dump(mode="json"),
            **vars(ticket),
        )
        document = json.loads(work.call.model_dump_json())
        with self._transaction() as tx:
            row = self._find(tx, session_id)
            take = update(SessionRow).filter_by(id=row.id, job_id=row.job_id).where(IDLE)
            take = take.values(job_id=job_id, call=document, expires_at=next_expiry(self._backends))
            if tx.scalar(take.returning(SessionRow.id)) is None:
                raise _busy(row)
            Quota(self._backends, self._tenant).enforce(tx)
            enter_queue(self._backends, tx, self._tenant)
            tx.add(job)
            hold_needs(tx, job, in_session=True)
        self._backends.wakeups.send(job_id)
        return job_id

    def delete(self, session_id: str) -> None:
        loose = LooseBlobs(self._backends)
        with self._transaction() as tx:
            row = self._find(tx, session_id)
            statement = delete(SessionRow).filter_by(id=row.id, job_id=row.job_id).where(IDLE)
            if not (keys := tx.scalars(statement.returning(SessionRow.memo_key)).all()):
                raise _busy(row)
            loose.release(tx, *filter(None, keys))
        loose.discard(*filter(None, keys))

    def _alive(self) -> ColumnElement[bool]:
        return (SessionRow.tenant == self._tenant) & ((SessionRow.expires_at > now()) | ~IDLE)

    def _find(self, tx: Transaction, session_id: str) -> SessionRow:
        query = select(SessionRow).filter_by(id=session_id).where(self._alive())
        if _SESSION_ID.fullmatch(session_id) and (row := tx.scalar(query)):
            return row
        raise NotFound(
            f"There is no session {session_id[:80]!r}: it may have expired. "
            "Start one with POST /v1/sessions."
        )


def _busy(row: SessionRow) -> Conflict:
    return Conflict(
        f"Session {row.id} is busy with a call. Wait for the job in its job_id, or cancel that."
    )
