"""The service against its targets."""

from collections.abc import Iterator
from functools import partial

from benchmarks.probes.records import Figure
from benchmarks.suite import Column, Folders, Suite


def _measure(case: str, _: Folders) -> Iterator[Figure]:
    from benchmarks.probes.service import answers, history, kills, servers, waiters, workers

    probe = {
        "hits": answers.hits,
        "small": answers.small,
        "transfer": answers.transfer,
        "history": history.history,
        "waiters": waiters.waiters,
        "workers": workers.workers,
        "kills": kills.kills,
    }[case]
    with servers.fresh_services() as fresh:
        yield from probe(fresh)


SERVICE = Suite[Figure](
    name="service",
    summary="the HTTP service on Postgres and Redis; `kills` takes most of the time",
    minutes=12,
    case_title="case",
    columns=(
        Column("figure", lambda row: row.name, is_text=True),
        Column("measured", lambda row: row.written(row.value)),
        Column("worst", lambda row: row.written(row.worst)),
        Column("target", lambda row: row.target, is_text=True),
    ),
    cases={
        case: partial(_measure, case)
        for case in ("hits", "small", "transfer", "history", "waiters", "workers", "kills")
    },
    libraries=("fastapi", "sqlalchemy"),
    targets={"its target": lambda row: row.is_met},
)
