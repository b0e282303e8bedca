"""What a job's process does for each type of job."""

from collections.abc import Callable
from dataclasses import dataclass

from lowtide import pipeline
from lowtide.contract.jobs import JobResult, JobType
from lowtide.contract.options import Options
from lowtide.contract.plan_cache import PlanStore
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Inspection, Result
from lowtide.contract.running import OUTPUTS, RunOptions, RunResult
from lowtide.contract.sessions import EvaluateOptions, Evaluation
from lowtide.eager import calls
from lowtide.pipeline.run.outputs import run_to_file
from lowtide_workers.messages import Task


@dataclass(frozen=True)
class Link:
    """What a job can ask of its worker."""

    on_progress: OnProgress
    plans: PlanStore


def optimize(task: Task, link: Link) -> Result | DryRun:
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


def inspect(task: Task, link: Link) -> Inspection:
    assert isinstance(task.options, Options)
    return pipeline.inspect(
        task.graph, task.options, inputs=task.inputs, on_progress=link.on_progress
    )


def evaluate(task: Task, _: Link) -> Evaluation:
    assert isinstance(task.options, EvaluateOptions)
    return calls.evaluate(task.graph, task.output, task.options, task.inputs)


def run(task: Task, link: Link) -> RunResult:
    assert isinstance(task.options, RunOptions)
    return run_to_file(
        task.graph,
        task.output / OUTPUTS,
        task.options,
        inputs=task.inputs,
        on_progress=link.on_progress,
    )


TASKS: dict[JobType, Callable[[Task, Link], JobResult]] = {
    "optimize": optimize,
    "inspect": inspect,
    "evaluate": evaluate,
    "run": run,
}
