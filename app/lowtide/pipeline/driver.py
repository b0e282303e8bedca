"""The two jobs on a graph of any kind: optimizing it, and inspecting it as it stands."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.contract.plan_cache import PlanStore
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Inspection, Result
from lowtide.files.folder import NO_FOLDER, RESULT, artifact_names, folder_for
from lowtide.files.staging import scratch_folder
from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph
from lowtide.pipeline.artifacts import Outcome, dry_run_of, write_outcome
from lowtide.pipeline.cache import keep
from lowtide.pipeline.graphs import optimize_buffer_list, optimize_cost_graph
from lowtide.pipeline.job import Job
from lowtide.pipeline.peaks import inspection_of

_OBJECTS_PER_COLLECTION = 200_000


def optimize(
    graph: Path,
    output: Path | None,
    options: Options,
    *,
    inputs: Path | None = None,
    on_progress: OnProgress | None = None,
    plans: PlanStore | None = None,
    interruptible: bool = False,
) -> Result | DryRun:
    """Optimize a graph of any kind. `output` gets all of the artifacts or, on an error, none.

    A dry run needs no `output`, and leaves one that holds an earlier job's artifacts as it is.
    `plans` keeps the winner's steps, for later graphs of the same structure. In an `interruptible`
    job, Ctrl-C ends the search, and the best result so far is written.
    """
    if output is None and not options.dry_run:
        raise BadInput(NO_FOLDER)
    folder = folder_for(output, options, (graph, inputs))
    with ExitStack() as resources:
        staging = folder and resources.enter_context(folder.publishing(artifact_names(options)))
        scratch = resources.enter_context(scratch_folder(besides=folder.place if folder else None))
        job = Job(options, scratch, staging or scratch, inputs, on_progress, plans)
        resources.enter_context(job.heartbeat())
        resources.enter_context(_rare_collections())
        job.read(graph)
        if folder and not isinstance(model := job.source.graph, BufferList | CostGraph):
            folder.check(artifact_names(options, is_model=True, external_data=model.external_data))
        if interruptible:
            resources.enter_context(job.interruptible())
        outcome = None if options.dry_run else _outcome(job)
        result = write_outcome(job, outcome, graph) if outcome else dry_run_of(job)
        text = result.model_dump_json(indent=2) + "\n"
        (job.output / RESULT).write_text(text, encoding="utf-8")
    if job.plans and outcome and outcome.solution.entry and not job.is_interrupted:
        keep(job.plans, outcome.solution.entry)
    return result


def inspect(
    graph: Path,
    options: Options,
    *,
    inputs: Path | None = None,
    on_progress: OnProgress | None = None,
) -> Inspection:
    with scratch_folder() as scratch:
        job = Job(options, scratch, scratch, inputs, on_progress)
        job.ahead = "finding the peak"
        with job.heartbeat():
            job.read(graph)
            if isinstance(source := job.source.graph, CostGraph | BufferList):
                return inspection_of(job, source, weight_bytes=0)
            from lowtide.pipeline.onnx.driver import lower_model

            return inspection_of(job, *lower_model(job, source))


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Most graphs that a job builds stay alive, and scanning them again and again is slow."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _outcome(job: Job) -> Outcome:
    match job.source.graph:
        case BufferList() as buffers:
            return optimize_buffer_list(job, buffers)
        case CostGraph() as graph:
            return optimize_cost_graph(job, graph)
        case model:
            # Importing onnx and onnxruntime takes longer than most jobs of the other two kinds.
            from lowtide.pipeline.onnx.driver import optimize_model

            return optimize_model(job, model)
