"""Deleting jobs with all that only they hold, and keeping that apart from racing submits.

A submit inserts its job, then takes a shared lock on each row that the job needs. A deletion
locks its rows, then looks for jobs that need them. So one of the two always sees the other. On
SQLite the first write of each is the lock.
"""

from sqlalchemy import ColumnElement, Select, delete, exists, select

from lowtide.store.backends import Backends
from lowtide.store.blobs.loose import LooseBlobs
from lowtide.store.caches.results import artifact_key
from lowtide.store.database import Transaction
from lowtide.store.errors import NotFound
from lowtide.store.holds import UploadKey, delete_unused
from lowtide.store.tables import JobRow, ResultRow, UploadKind, UploadRow
from lowtide.store.webhooks.deliveries import queue_deliveries


def hold_needs(tx: Transaction, job: JobRow, *, in_session: bool = False) -> None:
    """Call in the transaction that queues the job, after it is added."""

    def upload(kind: UploadKind, upload_id: str) -> Select[str]:
        return select(UploadRow.id).filter_by(tenant=job.tenant, kind=kind, id=upload_id)

    needs = {}
    if job.source_job_id is not None:
        needs[f"Job {job.source_job_id}"] = select(JobRow.id).filter_by(id=job.source_job_id)
    elif not in_session:
        needs[f"The graph {job.graph_id}"] = upload("graph", job.graph_id)
    if job.inputs_id is not None:
        needs[f"The upload {job.inputs_id}"] = upload("tensors", job.inputs_id)
    tx.flush()
    for name, query in needs.items():
        if tx.scalar(query.with_for_update(read=True, key_share=True)) is None:
            raise just_deleted(name)


def just_deleted(name: str) -> NotFound:
    return NotFound(f"{name} has just been deleted. Send it again, then submit the job.")


def delete_jobs(backends: Backends, tx: Transaction, which: ColumnElement[bool]) -> list[str]:
    """Delete ended jobs, and the uploads and results that only they need.

    Returns the keys to discard. The jobs' webhooks are still delivered.
    """
    queue_deliveries(tx, which)
    named = (JobRow.tenant, JobRow.graph_id, JobRow.inputs_id, JobRow.result_id)
    jobs = tx.execute(delete(JobRow).where(which).returning(*named)).all()
    uploads: set[UploadKey] = {(job.tenant, "graph", job.graph_id) for job in jobs}
    uploads |= {(job.tenant, "tensors", job.inputs_id) for job in jobs if job.inputs_id}
    # Uploads before results, as a cache hit locks them.
    keys = delete_unused(backends, tx, uploads)
    return keys + _delete_unshared(backends, tx, {job.result_id for job in jobs if job.result_id})


def _delete_unshared(backends: Backends, tx: Transaction, result_ids: set[str]) -> list[str]:
    theirs = ResultRow.id.in_(result_ids)
    # A cache hit that is landing on a result holds it, through its foreign key, until it commits.
    tx.execute(select(ResultRow.id).where(theirs).order_by(ResultRow.id).with_for_update())
    unshared = delete(ResultRow).where(theirs, ~exists().where(JobRow.result_id == ResultRow.id))
    keys = []
    for result in tx.execute(
        unshared.returning(ResultRow.id, ResultRow.tenant, ResultRow.cache_key)
    ).all():
        if result.cache_key:
            backends.cache.forget(result.tenant, result.cache_key)
        keys.append(artifact_key(result.tenant, result.id))
    LooseBlobs(backends).release(tx, *keys)
    return keys
