"""The ways in which a model can be run for the verifier."""

import math
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lowtide.contract.errors import BadInput
from lowtide.contract.slices import OutputSlice
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.tensor_info import Feeds, ShapeEnv
from lowtide.graph.plans import Plan
from lowtide.runtime.executor import Executor, unplanned
from lowtide.runtime.ort.failures import RunFailed
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.session import Footprint, Session, Workload
from lowtide.solvers.effort import NEVER, Deadline

Outputs = dict[str, Any]
Answers = Generator[Outputs | RunFailed]
Runner = Callable[[Iterable[Feeds]], Answers]
"""Answers each input in turn, or gives the failure of that run.

It raises RunFailed if it can't load its model. Each call starts with the same random numbers.
"""

_LEAST_PATIENCE_SECONDS = 10.0
_PATIENCE_RUNS = 20


@dataclass
class Meter:
    """Has a runner measure its first input, in the runs that answer it."""

    workload: Workload
    footprint: Footprint | None = None


def in_onnxruntime(
    loader: Loader, model: OnnxModel | Path, meter: Meter | None = None, *, impatient: bool = False
) -> Runner:
    """A run that ends its session is followed by a new session.

    An `impatient` runner gives up on a run that takes far longer than the first one did: an input
    that nobody meant the model to get may keep its loop from ending.
    """

    def answer(session: Session, feeds: Feeds, seconds: float) -> Outputs | RunFailed:
        if meter is None or meter.footprint:
            return _answer(session, feeds, seconds)
        meter.footprint, outputs = session.measure(meter.workload)
        return dict(zip(session.output_names, outputs, strict=True))

    def answers(inputs: Iterable[Feeds]) -> Answers:
        pending, patience_seconds = iter(inputs), math.inf
        for first in pending:
            if meter and not meter.footprint and loader.may_draw:  # It would use up the numbers.
                with loader.open(model, first, is_seeded=False) as session:
                    meter.footprint, _ = session.measure(meter.workload)
            with loader.open(model, first if meter and not meter.footprint else None) as session:
                for feeds in chain([first], pending):
                    started = time.monotonic()
                    outputs = answer(session, feeds, patience_seconds)
                    if impatient and patience_seconds == math.inf:
                        seconds = time.monotonic() - started
                        patience_seconds = _LEAST_PATIENCE_SECONDS + _PATIENCE_RUNS * seconds
                    yield outputs
                    if not session.is_running:
                        break

    return answers


def with_slices(runner: Runner, slices: Sequence[OutputSlice]) -> Runner:
    """numpy slices its outputs. The parts are copies, so that no whole output is kept."""

    def parts(answer: Outputs | RunFailed) -> Outputs | RunFailed:
        if isinstance(answer, RunFailed):
            return answer
        try:
            return answer | {
                each.output: np.array(answer[each.output][each.index], answer[each.output].dtype)
                for each in slices
            }
        except IndexError as error:
            return RunFailed(f"A slice does not fit its output: {error}.")

    def answers(inputs: Iterable[Feeds]) -> Answers:
        with closing(runner(inputs)) as wholes:
            yield from map(parts, wholes)

    return answers if slices else runner


def in_stages(loader: Loader, files: Sequence[Path], returned: Sequence[str]) -> Runner:
    """Each stage is fed from the inputs and from the stages before it. One is loaded at a time."""

    def answers(inputs: Iterable[Feeds]) -> Answers:
        runs: list[Outputs] = [dict(feeds) for feeds in inputs]
        for file in files:
            with loader.open(file) as session:
                for run in runs:
                    feeds = {name: run[name] for name in session.input_names if name in run}
                    run.update(zip(session.output_names, session.run(feeds), strict=True))
        for run in runs:
            yield {name: run[name] for name in returned if name in run}

    return answers


def in_executor(
    model: OnnxModel,
    env: ShapeEnv | None = None,
    plan: Plan | None = None,
    *,
    deadline: Deadline = NEVER,
) -> Runner:
    """Lowtide's own kernels: inside the plan's arena with freed bytes poisoned, or in no arena.

    Past the deadline, it raises TimeoutError.
    """

    def answers(inputs: Iterable[Feeds]) -> Answers:
        try:
            executor = Executor(
                model, plan or unplanned(model), env or {}, check=True, deadline=deadline
            )
        except BadInput as refusal:
            raise RunFailed(str(refusal)) from None
        for feeds in inputs:
            try:
                yield deepcopy(executor.run(feeds))  # The next run writes over the outputs.
            except BadInput as refusal:
                yield RunFailed(str(refusal))

    return answers


def _answer(session: Session, feeds: Feeds, seconds: float = math.inf) -> Outputs | RunFailed:
    try:
        return dict(zip(session.output_names, session.run(feeds, within=seconds), strict=True))
    except RunFailed as failure:
        return failure
