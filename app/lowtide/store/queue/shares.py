"""Each tenant's share of the queue and of the workers.

A job is queued or started only behind its tenant's gate, a row that the transaction writes first
and so holds to its end. Counts taken behind a gate are therefore exact, however many race.
"""

from functools import cache

from sqlalchemy import ColumnElement, Select, bindparam, func, select
from sqlalchemy.orm import Session

from lowtide.contract.running import Device
from lowtide.contract.wording import counted
from lowtide.store.backends import Backends
from lowtide.store.errors import OverLimit
from lowtide.store.tables import GateRow, JobRow


def enter_queue(backends: Backends, session: Session, tenant: str) -> None:
    """Call this in the transaction that then adds a queued job."""
    _pass_gate(backends, session, tenant, "queue")
    queued = select(func.count()).where(JobRow.tenant == tenant, JobRow.status == "queued")
    if session.execute(queued).scalar_one() >= (most := backends.settings.max_queued_jobs):
        raise OverLimit(
            f"You have reached the limit of {counted(most, 'queued job')}. Wait for one to start, "
            "or cancel one. The service's operator can raise LOWTIDE_MAX_QUEUED_JOBS."
        )


def tenants_in_turn(backends: Backends, device: Device) -> list[str]:
    """Those that wait and may start a job: fewest running first, then longest without a turn."""
    given = {"device": device, "most": backends.settings.max_running_jobs}
    with backends.database.transaction() as session:
        return list(session.scalars(_in_turn(), given))


def take_turn(backends: Backends, session: Session, tenant: str, device: Device) -> bool:
    """Whether this transaction may start one of the tenant's jobs."""
    _pass_gate(backends, session, tenant, device)
    running = session.execute(_running(tenant), {"device": device}).scalar_one()
    return running < backends.settings.max_running_jobs


def _pass_gate(backends: Backends, session: Session, tenant: str, name: str) -> None:
    passed = {"passed_epoch": backends.database.epoch_seconds}
    gate = backends.database.upsert(GateRow).values(tenant=tenant, name=name, **passed)
    session.execute(gate.on_conflict_do_update(index_elements=["tenant", "name"], set_=passed))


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
        .outerjoin(GateRow, (GateRow.tenant == tenant) & (GateRow.name == bindparam("device")))
        .where(tenant.is_not(None), running < bindparam("most"))
        .order_by(running, GateRow.passed_epoch.nulls_first(), tenant)
    )
