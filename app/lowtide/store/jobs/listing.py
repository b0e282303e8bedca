"""The query for one page of a tenant's history.

Every filter has an index that ends in the order of the listing, so a page costs the same wherever
it lies. A cursor names a place in that order and no row, so jobs may come and go between pages.
"""

import re
from datetime import UTC, datetime, timedelta

from sqlalchemy import Select, select, tuple_
from sqlalchemy.orm import aliased

from lowtide.contract.errors import BadInput
from lowtide.contract.jobs import JobQuery
from lowtide.contract.labels import parse_label
from lowtide.store.tables import JobRow, LabelRow, ResultRow

_CURSOR = re.compile("([0-9a-f]{1,14})-([0-9a-f]{1,15})")
_EPOCH, _TICK = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


def matching(tenant: str, query: JobQuery) -> Select[JobRow, ResultRow]:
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
    return f"{(job.created_at - _EPOCH) // _TICK:x}-{job.position:x}"


def _place(cursor: str) -> tuple[datetime, int]:
    if not (place := _CURSOR.fullmatch(cursor)):
        raise BadInput(f"{cursor[:80]!r} is no cursor. Pass the previous page's next_cursor.")
    return _EPOCH + int(place[1], 16) * _TICK, int(place[2], 16)
