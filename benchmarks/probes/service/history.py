"""Claiming and listing, over a short history and a long one.

Each filter matches a few of the oldest jobs or nearly all jobs: the two ways to make a listing scan
or sort.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlalchemy import text

from benchmarks.probes.records import Figure
from benchmarks.probes.service.servers import Fresh
from benchmarks.timing import Action, in_turns
from lowtide.contract.jobs import JobQuery
from lowtide.store.backends import Backends, open_backends
from lowtide.store.jobs import Jobs
from lowtide.store.queue.claims import Claims
from lowtide.store.settings import Settings
from lowtide_migrations import migrate

_ROUNDS = 40
_MOST_GROWTH = 1.5
"""The allowance for noise and a deeper index."""

_START = datetime(2020, 1, 1, tzinfo=UTC)
_FILL = """
    INSERT INTO jobs (id, tenant, type, status, graph_id, graph_name, options, labels, cached,
                      attempt, crashes, created_at)
    SELECT md5(n::text), CASE WHEN n % 10 = 0 THEN 'other' ELSE 'bench' END,
           CASE WHEN n <= 100 THEN 'inspect' ELSE 'optimize' END,
           CASE WHEN n <= 100 THEN 'failed' WHEN n > :rows * 0.9 THEN 'queued' ELSE 'canceled' END,
           CASE WHEN n <= 100 THEN 'a' ELSE 'b' END, 'graph', '{}',
           json_build_object('age', CASE WHEN n <= 100 THEN 'old' ELSE 'new' END, 'team', 'x'),
           false, 0, 0, :start + n * interval '1 second'
    FROM generate_series(1, CAST(:rows AS integer)) AS n"""
_LABEL = """
    INSERT INTO labels (position, name, value, tenant, created_at)
    SELECT position, key, value, tenant, created_at FROM jobs, json_each_text(labels)"""
_FILTERS: dict[str, dict[str, object]] = {
    "no filter": {},
    "a rare status": {"status": "failed"},
    "a common status": {"status": "canceled"},
    "a rare type": {"type": "inspect"},
    "a rare graph": {"graph_id": "a"},
    "a common graph": {"graph_id": "b"},
    "a rare label": {"label": ["age=old"]},
    "a common label": {"label": ["team=x"]},
    "both labels": {"label": ["age=old", "team=x"]},
    "a common label and a rare status": {"label": ["team=x"], "status": "failed"},
    "created_before": {"created_before": _START + timedelta(seconds=100)},
    "created_after": {"created_after": _START},
}


def history(fresh: Fresh) -> Iterator[Figure]:
    with _filled(fresh(), 1000) as few, _filled(fresh(), 100_000) as many:
        pairs = zip(_actions(few).items(), _actions(many).values(), strict=True)
        ratios = {name: _growth(first, second) for (name, first), second in pairs}
    figures = {
        "claiming, at 100,000 rows over 1,000": ratios.pop("claiming"),
        "listing by a common status, likewise": ratios.pop("a common status"),
        "listing by the worst of the other filters": max(ratios.values()),
    }
    for name, ratio in figures.items():
        yield Figure(name, ratio, at_most=_MOST_GROWTH)


def _actions(backends: Backends) -> dict[str, Action]:
    jobs = Jobs(backends, "bench", lambda *_: "")
    queries = {name: JobQuery(**given) for name, given in _FILTERS.items()}
    old = jobs.page(JobQuery(limit=1, status="failed")).next_cursor
    queries["the oldest page"] = JobQuery(cursor=old)
    listings = {name: partial(_full_page, jobs, query) for name, query in queries.items()}
    return listings | {"claiming": partial(_claim, Claims(backends))}


def _full_page(jobs: Jobs, query: JobQuery) -> None:
    assert len(jobs.page(query).items) == query.limit


def _claim(claims: Claims) -> None:
    assert claims.claim_next()


def _growth(short: Action, long: Action) -> float:
    first, second = in_turns([short, long], _ROUNDS)
    return second.median_seconds / first.median_seconds


@contextmanager
def _filled(settings: Settings, rows: int) -> Iterator[Backends]:
    with open_backends(settings) as backends:
        migrate(backends.database)
        with backends.database.long_transaction() as session:
            session.execute(text(_FILL), {"rows": rows, "start": _START})
            session.execute(text(_LABEL))
            session.execute(text("ANALYZE"))  # As autovacuum does while a table grows.
        yield backends
