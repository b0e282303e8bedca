"""What a job's process does: read a task, run the engine, and answer.

Its standard input is a socket to its worker. Only it and its fork server load the engine.
"""

import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from lowtide import pipeline
from lowtide.contract.errors import LowtideError, OutOfMemory
from lowtide.contract.jobs import JobResult, JobType
from lowtide.contract.options import Options
from lowtide.contract.plan_cache import PlanStore
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Inspection, Result
from lowtide.contract.running import OUTPUTS, RunOptions, RunResult
from lowtide.contract.sessions import EvaluateOptions, Evaluation
from lowtide.eager import calls
from lowtide.files.staging import filled_the_disk
from lowtide.pipeline.run.outputs import run_to_file
from lowtide.pipeline.warm import warm_up
from lowtide.report.page import page_template
from lowtide_workers.folders import DiskFull
from lowtide_workers.messages import Message, Outcome, RelayedPlans, Task, Warm

CAN_FORK = sys.platform == "linux"
"""Elsewhere the system's libraries don't survive a fork, so each job loads the engine anew."""

# The pipeline would load these on first use, in the job's own time.
_LAZY_MODULES = ("lowtide.pipeline.onnx.driver", "lowtide.pipeline.run.runner")


@dataclass(frozen=True)
class _Link:
    """What a job can ask of its worker."""

    on_progress: OnProgress
    plans: PlanStore


def _optimize(task: Task, link: _Link) -> Result | DryRun:
    assert isinstance(task.options, Options)
    graph, inputs = task.graph, task.inputs
    if task.in_session:
        graph, inputs = calls.model_and_sample(task.graph)
    return pipeline.optimize(
        graph,
        task.output,
        task.options,
        inputs=inputs,
        on_progress=link.on_progress,
        plans=link.plans,
    )


def _inspect(task: Task, link: _Link) -> Inspection:
    assert isinstance(task.options, Options)
    return pipeline.inspect(
        task.graph, task.options, inputs=task.inputs, on_progress=link.on_progress
    )


def _evaluate(task: Task, _: _Link) -> Evaluation:
    assert isinstance(task.options, EvaluateOptions)
    return calls.evaluate(task.graph, task.output, task.options, task.inputs)


def _run(task: Task, link: _Link) -> RunResult:
    assert isinstance(task.options, RunOptions)
    return run_to_file(
        task.graph,
        task.output / OUTPUTS,
        task.options,
        inputs=task.inputs,
        on_progress=link.on_progress,
    )


_TASKS: dict[JobType, Callable[[Task, _Link], JobResult]] = {
    "optimize": _optimize,
    "inspect": _inspect,
    "evaluate": _evaluate,
    "run": _run,
}


def load_engine() -> None:
    for name in _LAZY_MODULES:
        import_module(name)
    warm_up()
    page_template()


def main() -> None:
    channel = os.fdopen(os.dup(0), "w", buffering=1, encoding="utf-8")

    def send(message: Message) -> None:
        channel.write(message.model_dump_json() + "\n")

    tempfile.tempdir = os.environ["TMPDIR"]
    _set_own("comm", "lowtide-job")
    _set_own("oom_score_adj", "1000")  # The kernel is to kill this rather than the service.
    load_engine()
    send(Warm(pid=os.getpid()))
    if line := sys.stdin.buffer.readline():
        link = _Link(send, RelayedPlans(send, sys.stdin.buffer.readline))
        send(_outcome(Task.model_validate_json(line), link))


def _outcome(task: Task, link: _Link) -> Outcome:
    try:
        return _TASKS[task.type](task, link)
    except Exception as error:
        return _explained(error).problem()


def _explained(error: Exception) -> LowtideError:
    if filled_the_disk(error):
        return DiskFull()
    if isinstance(error, LowtideError):
        return error
    if isinstance(error, MemoryError):
        return OutOfMemory(
            "The job asked for more memory than its worker's machine has. "
            "Use smaller sizes, or a larger machine."
        )
    traceback.print_exception(error)
    return LowtideError(
        f"lowtide failed on this graph with {error!r:.500}. This is a fault in lowtide: "
        "please report it, with the traceback from the worker's log."
    )


def _set_own(setting: str, value: str) -> None:
    """Only Linux has these."""
    with suppress(OSError):
        Path("/proc/self", setting).write_text(value)


if __name__ == "__main__":
    main()
