"""Each tenant's share of the queue and of the workers.

A job is queued or started only under one of its tenant's locks, so the counts are exact. The time
at which a device's lock was last taken is the tenant's last turn there.
"""

from functools import cache

from sqlalchemy import (
    ColumnElement,
    ScalarSelect,
    Select,
    TextClause,
    bindparam,
    exists,
    func,
    select,
)
from sqlalchemy.orm import aliased

from lowtide.contract.running import Device
from lowtide.contract.wording import counted
from lowtide.store.backends import Backends
from lowtide.store.database import Transaction
from lowtide.store.database.locks import take_lock
from lowtide.store.errors import OverLimit
from lowtide.store.tables import IS_QUICK, JobRow, LockRow


def enter_queue(backends: Backends, tx: Transaction, tenant: str) -> None:
    """Call this in the transaction that then adds a queued job."""
    take_lock(backends.database, tx, tenant, "queue")
    queued = select(func.count()).where(JobRow.tenant == tenant, JobRow.status == "queued")
    if tx.execute(queued).scalar_one() >= (most := backends.settings.max_queued_jobs):
        raise OverLimit(
            f"You have reached the limit of {counted(most, 'queued job')}. Wait for one to start, "
            "or cancel one. The service's operator can raise LOWTIDE_MAX_QUEUED_JOBS."
        )


def tenants_in_turn(backends: Backends, device: Device) -> list[str]:
    """Tenants with a job to start: fewest running first, then longest without a turn."""
    given = {"device": device, "most": backends.settings.max_running_jobs}
    with backends.database.transaction() as tx:
        return list(tx.scalars(_in_turn(), given))


def take_turn(backends: Backends, tx: Transaction, tenant: str, device: Device) -> bool:
    """Whether this transaction may start one of the tenant's jobs."""
    take_lock(backends.database, tx, tenant, device)
    running = tx.execute(_running(tenant), {"device": device}).scalar_one()
    return running < backends.settings.max_running_jobs


def tenants_with_quick_jobs(backends: Backends) -> list[str]:
    """Longest without a turn first. No limit on running jobs holds these back."""
    waiting = select(JobRow.tenant).where(IS_QUICK).distinct().subquery()
    tenants = (
        select(waiting.c.tenant)
        .outerjoin(LockRow, (LockRow.tenant == waiting.c.tenant) & (LockRow.name == "quick"))
        .order_by(LockRow.taken_epoch.nulls_first(), waiting.c.tenant)
    )
    with backends.database.transaction() as tx:
        return list(tx.scalars(tenants))


def next_position(tenant: str, device: Device) -> ScalarSelect[int]:
    """Of the tenant's oldest queued job that has no twin running."""
    return _oldest(tenant, (JobRow.status == "queued") & (JobRow.device == device))


def next_quick_position(tenant: str) -> ScalarSelect[int]:
    return _oldest(tenant, IS_QUICK)


def _oldest(tenant: str, among: ColumnElement[bool] | TextClause) -> ScalarSelect[int]:
    twin = aliased(JobRow)
    is_twin = (twin.tenant == JobRow.tenant) & (twin.cache_key == JobRow.cache_key)
    return (
        select(JobRow.position)
        .where(among)
        # Given an equality, Postgres walks the whole history in the order of its primary key.
        .where(JobRow.tenant.between(tenant, tenant))
        .where(~exists().where(is_twin, twin.status == "running"))
        .order_by(JobRow.tenant, JobRow.position)
        .limit(1)
        .with_for_update(skip_locked=True)
        .correlate(None)
        .scalar_subquery()
    )


def _running(tenant: str | ColumnElement[str]) -> Select[int]:
    here = (JobRow.status == "running") & (JobRow.device == bindparam("device"))
    return select(func.count()).where(here, JobRow.tenant == tenant)


@cache
def _in_turn() -> Select[str]:
    """It hops from tenant to tenant in an index, so no backlog's length bears on its cost."""
    first = select(func.min(JobRow.tenant).label("tenant")).where(
        JobRow.status == "queued", JobRow.device == bindparam("device")
    )
    waiting = first.cte("waiting", recursive=True)
    following = first.where(JobRow.tenant > waiting.c.tenant).scalar_subquery()
    waiting = waiting.union_all(select(following).where(waiting.c.tenant.is_not(None)))
    tenant = waiting.c.tenant
    running = _running(tenant).scalar_subquery()
    return (
        select(tenant)
        .outerjoin(LockRow, (LockRow.tenant == tenant) & (LockRow.name == bindparam("device")))
        .where(tenant.is_not(None), running < bindparam("most"))
        .order_by(running, LockRow.taken_epoch.nulls_first(), tenant)
    )
