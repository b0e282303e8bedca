"""The service against its targets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.suite import Column, Folders, Suite


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    digits: int = 2
    at_least: float = -math.inf
    at_most: float = math.inf
    worst: float | None = None
    """Where the value is a median, and every trial must meet the target."""

    @property
    def is_met(self) -> bool:
        return self.at_least <= self.value and (self.worst or self.value) <= self.at_most

    @property
    def target(self) -> str:
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return "".join(f"{word} {n:,g}" for word, n in bounds.items() if math.isfinite(n))

    def written(self, number: float | None) -> str:
        return "" if number is None else f"{number:,.{self.digits}f}"


def _measure(case: str, _: Folders) -> Iterator[Figure]:
    from benchmarks.probes.service import answers, history, kills, servers, workers

    probe = {
        "hits": answers.hits,
        "small": answers.small,
        "transfer": answers.transfer,
        "history": history.history,
        "workers": workers.workers,
        "kills": kills.kills,
    }[case]
    with servers.fresh_services() as fresh:
        yield from probe(fresh)


SERVICE = Suite[Figure](
    name="service",
    summary="the HTTP service on Postgres and Redis; `kills` takes most of the time",
    minutes=11,
    case_title="case",
    columns=(
        Column("figure", lambda row: row.name, is_text=True),
        Column("measured", lambda row: row.written(row.value)),
        Column("worst", lambda row: row.written(row.worst)),
        Column("target", lambda row: row.target, is_text=True),
    ),
    cases={
        case: partial(_measure, case)
        for case in ("hits", "small", "transfer", "history", "workers", "kills")
    },
    libraries=("fastapi", "sqlalchemy"),
    targets={"its target": lambda row: row.is_met},
)
