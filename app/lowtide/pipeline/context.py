"""What the stages of one job share."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any, Self

from lowtide.contract.cores import usable_cores
from lowtide.contract.options import Options
from lowtide.contract.passes import KIND_NAMES
from lowtide.contract.plan_cache import PlanStore
from lowtide.contract.progress import OnProgress, Progress
from lowtide.contract.results import TrainedWeights
from lowtide.contract.wording import listing
from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph
from lowtide.graph.plans import Plan
from lowtide.graph.source import Source, read_source
from lowtide.passes.decisions import Decisions
from lowtide.pipeline.cache.entry import Entry
from lowtide.pipeline.clock import SearchClock
from lowtide.pipeline.records import Findings, Product, Scheduled, StageRecord
from lowtide.pipeline.strategy import Passes, Traits, compile_strategy
from lowtide.solvers.effort import Effort

_ONNX_OPTIONS = {
    "target",
    "dims",
    "shapes",
    "freeze_shapes",
    "constants",
    "threads",
    "lifetime_threshold",
    "local_peak_threshold",
}


class Context:
    """One job's options, source, folders, clock and records. Opening one is the `read` stage.

    `scratch` is deleted when the job ends. What a stage writes into `output` reaches the user's
    folder only if the whole job succeeds.
    """

    def __init__(
        self,
        graph: Path,
        options: Options,
        *,
        scratch: Path,
        output: Path,
        inputs: Path | None = None,
        on_progress: OnProgress | None = None,
        plans: PlanStore | None = None,
    ) -> None:
        self.started = time.monotonic()
        self.options = options
        self.inputs = inputs
        self.scratch = scratch
        self.output = output
        self.clock = SearchClock(options.time_limit, Event())
        self.stages: list[StageRecord] = []
        self.trail: list[str] = []
        """Every stage that was begun, in branches too."""
        self.strict = bool(os.environ.get("LOWTIDE_STRICT"))
        """Each stage's model is validated, and a pass that fails ends the job."""
        self.warnings: list[str] = []
        self.findings = Findings()
        self.weights: TrainedWeights | None = None
        self.plans = plans if options.cache else None
        self.recalled: Decisions | None = None
        """An earlier search's, which stages follow instead of searching."""
        self.decisions = Decisions()
        self.entry: Entry | None = None
        """For the plan cache, if the job ends well."""
        self.disturbed = False
        """A pass or a trial failed, so the next search may do better than this one."""
        self._on_progress = on_progress
        self.source = self._read(graph)
        self.compiled = compile_strategy(_traits(self.source), options)
        self.passes = Passes(self.compiled)

    @property
    def is_interrupted(self) -> bool:
        return self.clock.stop.is_set()

    @contextmanager
    def stage(self, name: str) -> Iterator[StageRecord]:
        """Time a stage, which says on the record that this yields what it did and left."""
        record = StageRecord(name)
        self.trail.append(name)
        self.report("")
        started = time.monotonic()
        yield record
        record.seconds = time.monotonic() - started
        self.stages.append(self._settled(record))
        if record.summary:
            self.report(record.summary)

    @contextmanager
    def searching(self, warm_up: Callable[[], None], share: float = 1.0) -> Iterator[Effort]:
        """A solver's part of the time that is left, counted from when it has been compiled."""
        warm_up()
        options = self.options
        with self.clock.search(share) as deadline:
            cores = options.cores or usable_cores()
            yield Effort(deadline, cores, options.seed, options.iterations, self.report)

    def amend(
        self,
        stage_name: str,
        sentence: str = "",
        graph: "Product | None" = None,
        peak_bytes: int | None = None,
    ) -> None:
        """Add to a finished stage's record what only a later one could settle."""

        def amended(record: StageRecord) -> StageRecord:
            changed = replace(record, summary=f"{record.summary} {sentence}".rstrip())
            if graph is not None:
                changed.leaves(graph, peak_bytes)
            return self._settled(changed)

        self.stages = [amended(each) if each.name == stage_name else each for each in self.stages]

    def decide(self, **decisions: Any) -> None:
        """Note what a search chose, by the fields of `Decisions`."""
        self.decisions = replace(self.decisions, **decisions)

    def report(self, message: str) -> None:
        """Tell whoever is waiting how the current stage is going."""
        if self._on_progress:
            self._on_progress(Progress(stage=self.trail[-1], message=message))

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    def snapshot(self) -> Self:
        """A copy with records of its own, which later stages of this context leave as they are."""
        other = copy(self)
        other.stages, other.passes = list(self.stages), deepcopy(self.passes)
        return other

    def rewind(self, snapshot: Self) -> None:
        """Forget the stages since then. Their warnings stay, and so does the time they took."""
        self.stages, self.passes = snapshot.stages, snapshot.passes
        self.findings, self.decisions = snapshot.findings, snapshot.decisions

    def _settled(self, record: StageRecord) -> StageRecord:
        """A graph is held on to only for a dump."""
        if self.strict and not isinstance(record.graph, Scheduled | Plan | None):
            from lowtide.graph.onnx.files import check_rewrite

            assert not isinstance(self.source.graph, CostGraph | BufferList)
            check_rewrite(record.graph, self.source.graph)
        return record if self.options.dump else replace(record, graph=None)

    def _read(self, graph: Path) -> Source:
        with self.stage("read") as stage:
            source = read_source(graph, self.scratch)
            self.warn(*source.warnings)
            if source.kind != "onnx" and (unused := self._given_for_onnx()):
                self.warn(f"Ignored {listing(unused)}, which only an ONNX model has a use for.")
            stage.summary = f"The file is {KIND_NAMES[source.kind]}."
        return source

    def _given_for_onnx(self) -> list[str]:
        changed = self.options.model_dump(include=_ONNX_OPTIONS, exclude_defaults=True)
        return [*changed, "the sample inputs"] if self.inputs else [*changed]


def _traits(source: Source) -> Traits:
    if isinstance(source.graph, CostGraph | BufferList):
        return Traits(source.kind)
    # Importing onnx takes longer than most jobs of the other two kinds.
    from lowtide.graph.onnx.operators import operators_of

    return Traits(source.kind, operators_of(source.graph.ir))
