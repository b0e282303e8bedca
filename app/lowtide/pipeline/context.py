"""What the stages of one job share."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lowtide.contract.options import Options
from lowtide.contract.passes import KIND_NAMES
from lowtide.contract.progress import OnProgress, Progress
from lowtide.contract.results import FrontierPoint, LowerBound, Packing, Stage
from lowtide.contract.wording import listing
from lowtide.graph.source import Source, read_source
from lowtide.pipeline.clock import SearchClock
from lowtide.pipeline.strategy import Passes
from lowtide.solvers.effort import Effort, usable_cores

_ONNX_OPTIONS = {
    "target",
    "dims",
    "shapes",
    "freeze_shapes",
    "gradient",
    "gradient_weights",
    "learning_rate",
    "threads",
    "lifetime_threshold",
    "local_peak_threshold",
}


@dataclass
class RunningStage:
    name: str
    summary: str = ""


@dataclass(frozen=True)
class Findings:
    """What solvers learn beside their answers."""

    lower_bound: LowerBound | None = None
    frontier: Sequence[FrontierPoint] = ()
    packing: Packing | None = None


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
    ) -> None:
        self.started = time.monotonic()
        self.options = options
        self.inputs = inputs
        self.scratch = scratch
        self.output = output
        self.clock = SearchClock(options.time_limit)
        self.stages: list[Stage] = []
        self.warnings: list[str] = []
        self.findings = Findings()
        self._on_progress = on_progress
        self._stage_name = ""
        self.source = self._read(graph)
        self.passes = Passes(self.source.kind, options)

    @contextmanager
    def stage(self, name: str) -> Iterator[RunningStage]:
        """Time a stage. Set `summary` on what this yields to say what the stage did."""
        running = RunningStage(name)
        self._stage_name = name
        self.report("")
        started = time.monotonic()
        yield running
        seconds = round(time.monotonic() - started, 4)
        self.stages.append(Stage(name=name, seconds=seconds, summary=running.summary))
        if running.summary:
            self.report(running.summary)

    @contextmanager
    def searching(self, warm_up: Callable[[], None], share: float = 1.0) -> Iterator[Effort]:
        """A solver's part of the time that is left, counted from when it has been compiled."""
        warm_up()
        options = self.options
        with self.clock.search(share) as deadline:
            cores = options.cores or usable_cores()
            yield Effort(deadline, cores, options.seed, options.iterations, self.report)

    def amend(self, stage_name: str, sentence: str) -> None:
        """Add to a finished stage's summary what only a later one could settle."""
        self.stages = [
            stage.model_copy(update={"summary": f"{stage.summary} {sentence}"})
            if stage.name == stage_name
            else stage
            for stage in self.stages
        ]

    def report(self, message: str) -> None:
        """Tell whoever is waiting how the current stage is going."""
        if self._on_progress:
            self._on_progress(Progress(stage=self._stage_name, message=message))

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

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
