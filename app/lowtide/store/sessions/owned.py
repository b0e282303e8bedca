"""Eager sessions: a row with the log of operators, and a blob of memoised values.

A session takes one call at a time. The call's job and the session's next state are committed in
one transaction, so a job that fails, is canceled or loses its worker leaves the session as it was.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from uuid import uuid4

from sqlalchemy import ColumnElement, delete, exists, func, select, update
from sqlalchemy.orm import Session

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import LIVE_STATUSES, JobOptions, JobResult, JobType
from lowtide.contract.sessions import (
    CALL,
    LOG,
    MEMO,
    NEXT,
    Call,
    Log,
    NewSession,
    SessionPage,
    SessionState,
    SessionSummary,
)
from lowtide.contract.wording import counted
from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.errors import Conflict, NotFound
from lowtide.store.jobs.idempotency import Ticket, once
from lowtide.store.jobs.removal import hold_needs
from lowtide.store.queue.claims import Claim, Claims
from lowtide.store.queue.shares import enter_queue
from lowtide.store.quota import Quota
from lowtide.store.tables import JobRow, SessionRow, now
from lowtide.store.uploads import Uploads

_SESSION_ID = re.compile("[0-9a-f]{32}")
_CURSOR = re.compile("([0-9a-f]{1,14})-([0-9a-f]{32})")
_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
_IDLE = ~exists().where(JobRow.id == SessionRow.job_id, JobRow.status.in_(LIVE_STATUSES))


class Sessions:
    def __init__(self, backends: Backends, tenant: str) -> None:
        self._backends = backends
        self._transaction = backends.database.transaction
        self._tenant = tenant

    def create(self, request: NewSession) -> SessionState:
        log = Log(seed=request.seed, opset=request.opset).model_dump(mode="json")
        row = SessionRow(
            id=uuid4().hex, tenant=self._tenant, log=log, expires_at=_expiry(self._backends)
        )
        most = self._backends.settings.max_sessions
        with self._transaction() as session:
            # Counting after the write puts SQLite's racing requests in turn.
            session.add(row)
            session.flush()
            if session.execute(select(func.count()).where(self._alive())).scalar_one() > most:
                raise Conflict(
                    f"You have reached the limit of {counted(most, 'session')}. Delete one that "
                    "GET /v1/sessions lists, or wait for one to expire."
                )
        return SessionState.model_validate(row, from_attributes=True)

    def get(self, session_id: str) -> SessionState:
        with self._transaction() as session:
            row = self._find(session, session_id)
        return SessionState.model_validate(row, from_attributes=True)

    def page(self, limit: int, cursor: str | None = None) -> SessionPage:
        columns = (getattr(SessionRow, name) for name in SessionSummary.model_fields)
        query = select(*columns).where(self._alive()).limit(limit + 1)
        query = query.order_by(SessionRow.created_at.desc(), SessionRow.id.desc())
        if cursor:
            query = query.where(_older_than(cursor))
        with self._transaction() as session:
            rows = session.execute(query).all()
        items = [SessionSummary.model_validate(row, from_attributes=True) for row in rows[:limit]]
        next_cursor = _cursor(items[-1]) if len(rows) > limit else None
        return SessionPage(items=items, next_cursor=next_cursor)

    def call(
        self,
        session_id: str,
        call: Call,
        job_type: JobType,
        options: JobOptions,
        inputs_id: str | None = None,
        idempotency_key: str | None = None,
    ) -> str:
        """Queue the call's job, and return its id."""
        given = (part.model_dump_json(exclude_defaults=True) for part in (call, options))
        ticket = Ticket.of(idempotency_key, session_id, job_type, inputs_id, *given)
        queue = partial(self._queue, session_id, call, job_type, options, inputs_id, ticket)
        return once(self._backends.database, self._tenant, ticket, queue, replay=str)

    def _queue(
        self,
        session_id: str,
        call: Call,
        job_type: JobType,
        options: JobOptions,
        inputs_id: str | None,
        ticket: Ticket,
    ) -> str:
        if inputs_id is not None:
            Uploads(self._backends, self._tenant).get("tensors", inputs_id)
        job_id = uuid4().hex
        job = JobRow(
            id=job_id,
            tenant=self._tenant,
            type=job_type,
            status="queued",
            graph_id=job_id,
            graph_name=f"session {session_id}",
            inputs_id=inputs_id,
            options=options.model_dump(mode="json"),
            **vars(ticket),
        )
        document = json.loads(call.model_dump_json())
        with self._transaction() as session:
            row = self._find(session, session_id)
            take = update(SessionRow).filter_by(id=row.id, job_id=row.job_id).where(_IDLE)
            take = take.values(job_id=job_id, call=document, expires_at=_expiry(self._backends))
            if session.scalar(take.returning(SessionRow.id)) is None:
                raise _busy(row)
            Quota(self._backends, self._tenant).enforce(session)
            enter_queue(self._backends, session, self._tenant)
            session.add(job)
            hold_needs(session, job, in_session=True)
        self._backends.wakeups.send(job_id)
        return job_id

    def delete(self, session_id: str) -> None:
        loose = LooseBlobs(self._backends)
        with self._transaction() as session:
            row = self._find(session, session_id)
            statement = delete(SessionRow).filter_by(id=row.id, job_id=row.job_id).where(_IDLE)
            if not (keys := session.scalars(statement.returning(SessionRow.memo_key)).all()):
                raise _busy(row)
            loose.release(session, *filter(None, keys))
        loose.discard(*filter(None, keys))

    def _alive(self) -> ColumnElement[bool]:
        return (SessionRow.tenant == self._tenant) & ((SessionRow.expires_at > now()) | ~_IDLE)

    def _find(self, session: Session, session_id: str) -> SessionRow:
        query = select(SessionRow).filter_by(id=session_id).where(self._alive())
        if _SESSION_ID.fullmatch(session_id) and (row := session.scalar(query)):
            return row
        raise NotFound(
            f"There is no session {session_id[:80]!r}: it may have expired. "
            "Start one with POST /v1/sessions."
        )


@dataclass(frozen=True)
class Checkout:
    """A session in a job's folder, as a worker sees it."""

    backends: Backends
    claim: Claim
    row: SessionRow
    folder: Path

    def succeed(self, document: JobResult, files: Sequence[Path]) -> bool:
        """As `Claims.succeed`, with the state that the job left, if it left one."""
        claims, blobs, state = Claims(self.backends), self.backends.blobs, self.folder / NEXT
        if not state.exists():
            return claims.succeed(self.claim, document, files)
        memo_key = f"{self.row.tenant}/sessions/{uuid4().hex}"
        size_bytes = sum((state / name).stat().st_size for name in (LOG, MEMO))
        advance = (
            update(SessionRow)
            .filter_by(id=self.row.id)
            .values(log=Log.model_validate_json((state / LOG).read_bytes()).model_dump(mode="json"))
            .values(version=self.row.version + bool((self.row.call or {}).get("steps")))
            .values(memo_key=memo_key, call=None, expires_at=_expiry(self.backends))
            .values(size_bytes=size_bytes)
        )
        loose, outdated = LooseBlobs(self.backends), list(filter(None, [self.row.memo_key]))

        def move_on(session: Session) -> None:
            session.execute(advance)
            loose.adopt(session, memo_key)
            loose.release(session, *outdated)

        with loose.writing(memo_key):
            blobs.put_file(memo_key, state / MEMO)
            held = claims.succeed(self.claim, document, files, along_with=move_on)
        loose.discard(*outdated)
        return held


def check_out(backends: Backends, claim: Claim, folder: Path) -> Checkout | None:
    """None if the job is no session's."""
    with backends.database.transaction() as session:
        row = session.scalar(select(SessionRow).filter_by(job_id=claim.job_id))
    if row is None:
        return None
    folder.mkdir()
    (folder / LOG).write_text(json.dumps(row.log))
    (folder / CALL).write_text(json.dumps(row.call))
    if row.memo_key is not None:
        backends.blobs.get_file(row.memo_key, folder / MEMO)
    return Checkout(backends, claim, row, folder)


def remove_expired(backends: Backends) -> None:
    loose, expired = LooseBlobs(backends), (SessionRow.expires_at <= now()) & _IDLE
    with backends.database.transaction() as session:
        # Reading first spares SQLite a write lock every second.
        if session.scalar(select(SessionRow.id).where(expired).limit(1)) is None:
            return
    with backends.database.transaction() as session:
        keys = session.scalars(
            delete(SessionRow).where(expired).returning(SessionRow.memo_key)
        ).all()
        loose.release(session, *filter(None, keys))
    loose.discard(*filter(None, keys))


def _cursor(last: SessionSummary) -> str:
    """It names a place and no row, since that session may be gone by the next page."""
    return f"{(last.created_at - _EPOCH) // _TICK:x}-{last.id}"


def _older_than(cursor: str) -> ColumnElement[bool]:
    if not (place := _CURSOR.fullmatch(cursor)):
        raise BadInput(f"{cursor[:80]!r} is no cursor. Pass the previous page's next_cursor.")
    created_at = _EPOCH + int(place[1], 16) * _TICK
    tied = (SessionRow.created_at == created_at) & (SessionRow.id < place[2])
    return (SessionRow.created_at < created_at) | tied


def _expiry(backends: Backends) -> datetime:
    return now() + timedelta(seconds=backends.settings.session_seconds)


def _busy(row: SessionRow) -> Conflict:
    return Conflict(
        f"Session {row.id} is busy with a call. Wait for the job in its job_id, or cancel that."
    )
