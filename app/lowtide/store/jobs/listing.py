"""The query for one page of a tenant's history.

Every filter has an index that ends in the order of the listing, so a page costs the same wherever
it lies.
"""

from datetime import datetime

from sqlalchemy import Select, select, tuple_
from sqlalchemy.orm import aliased

from lowtide.contract.jobs import JobQuery
from lowtide.contract.labels import parse_label
from lowtide.store.cursors import cursor_at, place_of
from lowtide.store.tables import JobRow, LabelRow, ResultRow


def matching(tenant: str, query: JobQuery) -> "Select[JobRow, ResultRow]":
    """The jobs after the cursor, newest first, with their results."""
    equal = query.model_dump(include={"status", "type", "graph_id"}, exclude_none=True)
    jobs = select(JobRow).filter_by(tenant=tenant, **equal)
    ordered: type[JobRow | LabelRow] = JobRow
    for name, value in map(parse_label, query.label):
        ordered = label = aliased(LabelRow)
        jobs = jobs.join(label, label.position == JobRow.position)
        jobs = jobs.where(label.tenant == tenant, label.name == name, label.value == value)
    if query.created_after is not None:
        jobs = jobs.where(ordered.created_at > query.created_after)
    if query.created_before is not None:
        jobs = jobs.where(ordered.created_at < query.created_before)
    if query.cursor:
        jobs = jobs.where(tuple_(ordered.created_at, ordered.position) < _place(query.cursor))
    jobs = jobs.order_by(ordered.created_at.desc(), ordered.position.desc())
    return jobs.add_columns(ResultRow).outerjoin(ResultRow, ResultRow.id == JobRow.result_id)


def cursor_after(job: JobRow) -> str:
    return cursor_at(job.created_at, f"{job.position:x}")


def _place(cursor: str) -> tuple[datetime, int]:
    created_at, position = place_of(cursor, "[0-9a-f]{1,15}")
    return created_at, int(position, 16)
