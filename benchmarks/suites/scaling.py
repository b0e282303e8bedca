"""How time grows with size: compiling a deeper model, and inserting into a larger eager session."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks.processes import in_fresh_process
from benchmarks.suite import Column, Folders, Suite, times

_LAYERS = (4, 40, 400)
_NODES = (100, 1000, 10_000)
_MOST_COMPILE_GROWTH = 12


@dataclass(frozen=True)
class Growth:
    about: str
    seconds: Sequence[float]
    """At three sizes, each ten times the last."""
    fusing_ratio: float | None = None
    most_ratio: float = math.inf

    def ratio(self, step: int) -> float:
        return self.seconds[step] / self.seconds[step - 1]


def _compile(name: str, about: str, _: Folders) -> Iterator[Growth]:
    from benchmarks.probes.compile_time import seconds_by_depth

    stages = in_fresh_process(seconds_by_depth, name, _LAYERS)
    totals = [sum(each.values()) for each in stages]
    yield Growth(about, totals, stages[2]["fuse"] / stages[1]["fuse"], _MOST_COMPILE_GROWTH)


def _insert(about: str, _: Folders, *, record: bool) -> Iterator[Growth]:
    from benchmarks.probes.eager import insertion_seconds

    yield Growth(about, in_fresh_process(insertion_seconds, _NODES, record=record))


SCALING = Suite[Growth](
    name="scaling",
    summary="compile time against depth, and eager insertion against a session's size",
    minutes=3,
    case_title="case",
    columns=(
        Column("what is timed", lambda row: row.about, is_text=True),
        Column("first tenfold", lambda row: times(row.ratio(1), 1)),
        Column("second tenfold", lambda row: times(row.ratio(2), 1)),
        Column("fusing alone", lambda row: times(row.fusing_ratio, 0) if row.fusing_ratio else ""),
    ),
    cases={
        "transformer": partial(_compile, "transformer", "compiling, at 2 x 256 tokens"),
        "residual": partial(_compile, "residual", "compiling residual convolutions"),
        "calls": partial(_compile, "calls", "the same, as calls of one function"),
        "eager": partial(_insert, "inserting a node, and evaluating it", record=False),
        "eager_record": partial(_insert, "recording a node", record=True),
    },
    libraries=("onnx-ir", "numba"),
    targets={"growth": lambda row: max(row.ratio(1), row.ratio(2)) <= row.most_ratio},
)
