"""A job's options and folders, and its log: stages, warnings, progress and the time that is left.

Passes never see a job. Nothing in it is rolled back, because the search keeps its own candidates.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Self

from lowtide.contract.cores import usable_cores
from lowtide.contract.options import Options
from lowtide.contract.passes import KIND_NAMES
from lowtide.contract.plan_cache import PlanStore
from lowtide.contract.progress import OnProgress, Progress
from lowtide.contract.wording import listing
from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph
from lowtide.graph.source import Source, read_source
from lowtide.pipeline.stages import StageRecord
from lowtide.pipeline.strategy import Traits, compile_strategy
from lowtide.solvers.effort import Deadline, Effort

_ONNX_OPTIONS = {
    "memory",
    "target",
    "dims",
    "shapes",
    "freeze_shapes",
    "portable",
    "constants",
    "threads",
    "lifetime_threshold",
    "local_peak_threshold",
}

MOST_SILENT_SECONDS = 8.0

_STDERR = 2
_NOTICE = b"\nStopping the search, and keeping the best so far. Ctrl-C again keeps nothing.\n"


class Job:
    """`scratch` is deleted when the job ends. `output` reaches the user only if all goes well."""

    def __init__(
        self,
        options: Options,
        scratch: Path,
        output: Path,
        inputs: Path | None = None,
        on_progress: OnProgress | None = None,
        plans: PlanStore | None = None,
    ) -> None:
        self.options, self.inputs, self.scratch, self.output = options, inputs, scratch, output
        self.plans = plans if options.cache else None
        self.cores = options.cores or usable_cores()
        self.threads = options.threads or self.cores
        self.strict = bool(os.environ.get("LOWTIDE_STRICT"))
        """Each stage's model is validated, and a pass that fails ends the job."""
        self.stages: dict[str, StageRecord] = {}
        self.warnings: list[str] = []
        self.started = time.monotonic()
        self.search_seconds_left = options.time_limit
        """Only proposing counts. Reading, estimating, measuring and verifying come on top."""
        self.ahead = "the search, verifying and writing"
        """What the job has yet to do after the current stage."""
        self._stop, self._reporting = Event(), Lock()
        self._on_progress, self._last_report = on_progress, self.started
        self._open: list[StageRecord] = []

    @property
    def is_interrupted(self) -> bool:
        return self._stop.is_set()

    def read(self, graph: Path) -> None:
        """The first stage, which gives the job its `source` and its `compiled` strategy."""
        with self.stage("read") as stage:
            self.source = source = read_source(graph, self.scratch)
            self.warn(*source.warnings)
            changed = self.options.model_dump(include=_ONNX_OPTIONS, exclude_defaults=True)
            unused = [*changed, *["the sample inputs"] * bool(self.inputs)]
            if source.kind != "onnx" and unused:
                self.warn(f"Ignored {listing(unused)}, which only an ONNX model has a use for.")
            stage.summary = f"The file is {KIND_NAMES[source.kind]}."
        self.compiled = compile_strategy(_traits(source), self.options)

    def deadline(self, seconds: float) -> Deadline:
        """So long after the job's start, or at Ctrl-C."""
        return Deadline(self.started + seconds, self._stop)

    def aside(self) -> Self:
        """A copy for a search on the side, whose stages and warnings nobody sees."""
        other = copy(self)
        other.stages, other.warnings, other._open, other._on_progress = {}, [], [], None
        return other

    @contextmanager
    def stage(self, name: str) -> Iterator[StageRecord]:
        """A stage that runs again adds to its record. One within another keeps its own time."""
        record = self.stages.setdefault(name, StageRecord(name))
        self._open.append(record)
        started, summary = time.monotonic(), record.summary
        try:
            self.report("")
            yield record
            self._check(record)
            if record.summary != summary:
                self.report(record.summary)
        finally:
            seconds = time.monotonic() - started
            self._open.pop().seconds += seconds
            if self._open:
                self._open[-1].seconds -= seconds

    @contextmanager
    def searching(self) -> Iterator[Effort]:
        """All the search time that is left. What a pass does not use goes to those after it."""
        options, started = self.options, time.monotonic()
        deadline = Deadline(started + self.search_seconds_left, self._stop)
        try:
            yield Effort(deadline, self.cores, options.seed, options.iterations, self.report)
        finally:
            self.search_seconds_left = max(deadline.moment - time.monotonic(), 0.0)

    def report(self, message: str) -> None:
        """Tell whoever is waiting how the current stage is going."""
        with self._reporting:
            stage = [StageRecord("read"), *self.stages.values(), *self._open][-1].name
            self._last_report = time.monotonic() if message else self._last_report
            if self._on_progress:
                self._on_progress(Progress(stage=stage, message=message))

    def warn(self, *warnings: str) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Breaks every long silence, from a thread of its own."""
        ended = Event()

        def beat() -> None:
            while not ended.wait(self._last_report + MOST_SILENT_SECONDS - time.monotonic()):
                if (now := time.monotonic()) >= self._last_report + MOST_SILENT_SECONDS:
                    self.report(
                        f"Still working after {now - self.started:.0f} s. Next: {self.ahead}."
                    )

        thread = Thread(target=beat, name="heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Ctrl-C ends the search, and not the job. Before the baseline there is nothing to keep."""

        def on_interrupt(*_: object) -> None:
            baseline = self.stages.get("baseline")
            if self.is_interrupted or baseline is None or baseline in self._open:
                raise KeyboardInterrupt
            self._stop.set()
            with suppress(OSError):
                os.write(_STDERR, _NOTICE)  # sys.stderr may be in the middle of a write.

        previous = signal.signal(signal.SIGINT, on_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)

    def _check(self, record: StageRecord) -> None:
        """A stage's graph is held on to only for a dump."""
        if self.strict and record.is_model:
            from lowtide.graph.onnx.files import OnnxModel, check_rewrite

            assert isinstance(record.graph, OnnxModel)
            assert isinstance(self.source.graph, OnnxModel)
            check_rewrite(record.graph, self.source.graph)
        if not self.options.dump:
            record.graph = None


def _traits(source: Source) -> Traits:
    if isinstance(source.graph, CostGraph | BufferList):
        return Traits(source.kind)
    # Importing onnx takes longer than most jobs of the other two kinds.
    from lowtide.graph.onnx.operators import operators_of

    return Traits(source.kind, operators_of(source.graph.ir))
