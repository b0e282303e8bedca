"""Jobs as workers see them: claim one, hold its lease, and write how it ended.

Invariant: each claim raises the row's attempt number, and each write names the attempt that it
belongs to. So a worker that was frozen, cut off or overtaken by a cancel changes nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import ValidationError
from sqlalchemy import ScalarSelect, update
from sqlalchemy.exc import IntegrityError

from lowtide.contract.errors import BadOption, Problem
from lowtide.contract.jobs import JobRequest, JobResult
from lowtide.contract.progress import Progress
from lowtide.contract.running import Device
from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.caches.results import StoredResult, artifact_key
from lowtide.store.database import Transaction
from lowtide.store.database.locks import take_lock
from lowtide.store.monitoring.metrics import RETRIES, count_cache_hits, count_failure, count_success
from lowtide.store.queue.shares import (
    next_position,
    next_quick_position,
    take_turn,
    tenants_in_turn,
    tenants_with_quick_jobs,
)
from lowtide.store.tables import EventRow, JobRow, ResultRow, now

LEASE_SECONDS = 5.0

_UNHELD: dict[str, Any] = {"lease_expires_epoch": None, "progress": None}
_OTHER_RELEASE = BadOption(
    "The job's worker is of another release of lowtide, and does not know its options. Have the "
    "service's operator run one release everywhere, and submit the job again."
)

AlongWith = Callable[[Transaction], None]
"""More to write in the transaction that records a success."""


@dataclass(frozen=True)
class Claim:
    job_id: str
    tenant: str
    attempt: int
    crashes: int
    cache_key: str | None
    request: JobRequest


class Claims:
    """A method that takes a claim returns whether the claim still held."""

    def __init__(self, backends: Backends, lease_seconds: float = LEASE_SECONDS) -> None:
        self._backends = backends
        self._transaction = backends.database.transaction
        self._tallies = backends.tallies
        self._loose = LooseBlobs(backends)
        self._clock = backends.database.epoch_seconds
        self._lease_end = self._clock + lease_seconds

    def claim_next(self, device: Device = "cpu") -> Claim | None:
        """The oldest queued job that has no twin running, of the tenant whose turn it is."""
        for tenant in tenants_in_turn(self._backends, device):
            if claim := self._claim_oldest(tenant, device):
                return claim
        return None

    def claim_quick(self) -> Claim | None:
        """An inspection to run beside another job, whatever is queued before it."""
        for tenant in tenants_with_quick_jobs(self._backends):
            with self._transaction() as tx:
                take_lock(self._backends.database, tx, tenant, "quick")
                row = self._take(tx, next_quick_position(tenant))
            if row and (claim := self._read(row)):
                return claim
        return None

    def _claim_oldest(self, tenant: str, device: Device) -> Claim | None:
        with self._transaction() as tx:
            may_start = take_turn(self._backends, tx, tenant, device)
            if not (may_start and (row := self._take(tx, next_position(tenant, device)))):
                tx.rollback()  # The tenant keeps its turn.
                return None
        return self._read(row)

    def _take(self, tx: Transaction, position: ScalarSelect[int]) -> JobRow | None:
        return tx.scalar(
            update(JobRow)
            .filter_by(position=position, status="queued")
            .values(status="running", attempt=JobRow.attempt + 1)
            .values(started_at=now(), lease_expires_epoch=self._lease_end)
            .returning(JobRow)
        )

    def _read(self, row: JobRow) -> Claim | None:
        """Left to its lease, a job that can't be read would return to the queue for ever."""
        claim = partial(Claim, row.id, row.tenant, row.attempt, row.crashes, row.cache_key)
        try:
            return claim(JobRequest.model_validate(row, from_attributes=True))
        except ValidationError:
            self.fail(claim(JobRequest(graph_id=row.graph_id)), _OTHER_RELEASE.problem())
            return None

    def renew(self, claim: Claim) -> bool:
        return self._write(claim, lease_expires_epoch=self._lease_end)

    def report(self, claim: Claim, progress: Progress) -> bool:
        document = progress.model_dump(mode="json")
        event = EventRow(
            tenant=claim.tenant, job_id=claim.job_id, attempt=claim.attempt, progress=document
        )
        with self._transaction() as tx:
            if held := _guarded_update(tx, claim, progress=document):
                tx.add(event)
        return held

    def succeed(
        self,
        claim: Claim,
        document: JobResult,
        files: Sequence[Path],
        along_with: AlongWith | None = None,
    ) -> bool:
        """Artifacts are stored first, under keys of their own, so a result is never half there."""
        blobs, result_id, names = self._backends.blobs, uuid4().hex, [f.name for f in files]
        folder = artifact_key(claim.tenant, result_id)
        with self._loose.writing(folder):
            for file in files:
                blobs.put_file(artifact_key(claim.tenant, result_id, file.name), file)
            seal = blobs.seal(folder)
            result = StoredResult(id=result_id, document=document, artifacts=names, seal=seal)
            size_bytes = sum(file.stat().st_size for file in files)
            held = self._record(claim, result, size_bytes, along_with)
        if held and claim.cache_key:
            self._backends.cache.remember(claim.tenant, claim.cache_key, result)
        return held

    def succeed_from_cache(self, claim: Claim) -> bool:
        """True if an equal job finished just as this one was queued, and its result was taken."""
        if (key := claim.cache_key) and (result := self._backends.cache.find(claim.tenant, key)):
            try:
                held = self._write(claim, cached=True, **_succeeded(result))
                count_cache_hits(self._tallies, held)
                return held
            except IntegrityError:
                self._backends.cache.forget(claim.tenant, key)
        return False

    def fail(self, claim: Claim, problem: Problem) -> bool:
        error = problem.model_dump(mode="json")
        if held := self._write(claim, status="failed", error=error, finished_at=now(), **_UNHELD):
            count_failure(self._tallies, problem)
        return held

    def release(self, claim: Claim, *, crashed: bool = False) -> bool:
        """Put the job back, in its old place in the queue."""
        if held := self._write(claim, status="queued", crashes=claim.crashes + crashed, **_UNHELD):
            RETRIES.add(self._tallies, "crashed", amount=crashed)
            self._backends.wakeups.send(claim.job_id)
        return held

    def requeue_expired(self) -> Sequence[str]:
        expired = (JobRow.status == "running") & (JobRow.lease_expires_epoch < self._clock)
        requeue = update(JobRow).where(expired).values(status="queued", **_UNHELD)
        with self._transaction() as tx:
            job_ids = tx.scalars(requeue.returning(JobRow.id)).all()
        for job_id in job_ids:
            RETRIES.add(self._tallies, "lost-worker")
            self._backends.wakeups.send(job_id)
        return job_ids

    def _record(
        self, claim: Claim, result: StoredResult, size_bytes: int, along_with: AlongWith | None
    ) -> bool:
        row = ResultRow(
            tenant=claim.tenant,
            cache_key=claim.cache_key,
            size_bytes=size_bytes,
            **result.model_dump(mode="json"),
        )
        twin_ids: Sequence[str] = ()
        with self._transaction() as tx:
            tx.add(row)
            tx.flush()
            if not _guarded_update(tx, claim, **_succeeded(result)):
                tx.delete(row)
                return False
            self._loose.adopt(tx, artifact_key(claim.tenant, result.id))
            if along_with is not None:
                along_with(tx)
            if claim.cache_key:
                twins = update(JobRow).filter_by(tenant=claim.tenant, cache_key=claim.cache_key)
                ended = twins.filter_by(status="queued").values(cached=True, **_succeeded(result))
                twin_ids = tx.scalars(ended.returning(JobRow.id)).all()
        count_success(self._tallies, result.document)
        count_cache_hits(self._tallies, len(twin_ids))
        return True

    def _write(self, claim: Claim, **values: object) -> bool:
        with self._transaction() as tx:
            return _guarded_update(tx, claim, **values)


def _succeeded(result: StoredResult) -> dict[str, Any]:
    return {"status": "succeeded", "result_id": result.id, "finished_at": now(), **_UNHELD}


def _guarded_update(tx: Transaction, claim: Claim, **values: object) -> bool:
    held = update(JobRow).filter_by(id=claim.job_id, attempt=claim.attempt, status="running")
    return tx.scalar(held.values(**values).returning(JobRow.id)) is not None
