"""The overhead at which each cost graph fits a share of its listed order's peak."""

import gzip
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.inputs import moccasin_graph, traced_graph
from benchmarks.processes import optimized
from benchmarks.suite import Column, Folders, Suite
from lowtide import Result


@dataclass(frozen=True)
class Subject:
    find: Callable[[Folders, str], Path]
    graph: str
    budget: str
    limit_seconds: int


_SUBJECTS = {
    "gpt2": Subject(traced_graph, "gpt2", "30%", 20),
    "bert": Subject(traced_graph, "bert", "50%", 20),
    "vit": Subject(traced_graph, "vit", "30%", 20),
    "resnet50": Subject(traced_graph, "resnet50", "31%", 20),
    "moccasin_rl1": Subject(moccasin_graph, "rl1", "70%", 30),
    "moccasin_rl2": Subject(moccasin_graph, "rl2", "70%", 30),
    "moccasin_rl3": Subject(moccasin_graph, "rl3", "80%", 30),
    "moccasin_rl4": Subject(moccasin_graph, "rl4", "70%", 30),
    "moccasin_fcn8": Subject(moccasin_graph, "fcn8", "70%", 30),
    "moccasin_resnet50": Subject(moccasin_graph, "resnet50", "70%", 30),
}


@dataclass(frozen=True)
class Fit:
    subject: Subject
    node_count: int
    result: Result


def _measure(subject: Subject, folders: Folders) -> Iterator[Fit]:
    graph = subject.find(folders, subject.graph)
    flags = f"--budget {subject.budget} --time-limit {subject.limit_seconds}"
    nodes = json.loads(gzip.decompress(graph.read_bytes()))["nodes"]
    yield Fit(subject, len(nodes), optimized(graph, flags, folders.scratch).result)


RECOMPUTE = Suite[Fit](
    name="recompute",
    summary="the overhead of fitting cost graphs in a budget",
    minutes=4,
    case_title="graph",
    columns=(
        Column("nodes", lambda row: f"{row.node_count:,}"),
        Column("budget", lambda row: row.subject.budget),
        Column("time limit, s", lambda row: str(row.subject.limit_seconds)),
        Column("overhead", lambda row: f"{row.result.planned.after.overhead:.2%}"),
    ),
    cases={name: partial(_measure, subject) for name, subject in _SUBJECTS.items()},
    libraries=("numba",),
    targets={"budget": lambda row: bool(row.result.budget_met)},
)
