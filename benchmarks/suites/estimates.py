"""How close the search's estimates of memory come to measurements, over many candidates."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks.inputs import onnx_model
from benchmarks.suite import Column, Folders, Suite
from benchmarks.suites.models import SUBJECTS, Subject
from lowtide.contract.options import Options
from lowtide.graph.onnx.files import OnnxModel
from lowtide.passes.onnx_program import OnnxProgram
from lowtide.pipeline.autotune import ladder
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.reference import size_model
from lowtide.pipeline.search import Search
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.profiler import Profiler
from lowtide.runtime.ort.session import Footprint, activation_bytes
from lowtide.targets.base import Goal
from lowtide.targets.onnxruntime.activations import OnnxRuntime
from lowtide.targets.onnxruntime.latency import LatencyModel

_TOLERANCE = 0.1
_MOST_RUNGS = 4
_MOST_OVERHEAD = 1.0


@dataclass(frozen=True)
class Errors:
    shares: list[float]
    """Each candidate's estimate over its measurement, less one."""

    @property
    def close(self) -> int:
        return sum(abs(each) <= _TOLERANCE for each in self.shares)


def _measure(subject: Subject, folders: Folders) -> Iterator[Errors]:
    """Rungs from all along the ladder, each plain and in every released form."""
    path, scratch = onnx_model(folders, subject.model), folders.scratch
    options = Options(freeze_shapes="--freeze-shapes" in subject.flags)
    job = Job(options, scratch, scratch, path.with_suffix(".npz"))
    job.read(path)
    reference, loader = size_model(job, job.source.graph), Loader(scratch)
    sample, goal = reference.sample(0), Goal(None, math.inf)

    def footprint(model: OnnxModel) -> Footprint:
        with loader.open(model, sample) as session:
            return session.measure()[0]

    before = footprint(reference.unfrozen)
    with closing(Profiler(loader)) as profiler:
        latency = LatencyModel(reference.dynamic, sample, profiler, threads=1)
        target = OnnxRuntime(reference.dynamic, before, profiler, latency)
        search = Search(job, target, goal, OnnxProgram(sized=reference))
        search.best()
        proposals, variants = search.forecasts
        rungs = [c for c in ladder(proposals, target) if c.forecast.overhead <= _MOST_OVERHEAD]
        spread = rungs[::-1][:: math.ceil(len(rungs) / _MOST_RUNGS) or 1]
        shares = [
            search.estimate(each).memory_bytes
            / activation_bytes(footprint(each.program.shipped), before)
            - 1
            for rung in (*spread, proposals[0].parent)
            for each in (variants(rung) if rung.forecast else [rung])
        ]
    yield Errors(shares)


ESTIMATES = Suite[Errors](
    name="estimates",
    summary="the allocator model's memory against measurements",
    minutes=15,
    case_title="model",
    columns=(
        Column("candidates", lambda row: str(len(row.shares))),
        Column("within 10%", lambda row: str(row.close)),
        Column("median error", lambda row: f"{median(map(abs, row.shares)):.1%}"),
        Column("worst error", lambda row: f"{max(row.shares, key=abs):+.1%}"),
    ),
    cases={
        name: partial(_measure, subject)
        for name, subject in SUBJECTS.items()
        if "--portable" not in subject.flags
    },
    libraries=("onnxruntime",),
    targets={"over 10%": lambda row: row.close == len(row.shares)},
)
