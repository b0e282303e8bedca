"""An optimizing job: read the graph, run the stages for its kind, and write the artifacts."""

from contextlib import ExitStack
from pathlib import Path

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.contract.plan_cache import PlanStore
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Result
from lowtide.files.folder import NO_FOLDER, RESULT, artifact_names, folder_for
from lowtide.files.staging import scratch_folder
from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph
from lowtide.pipeline.buffer_list import optimize_buffer_list
from lowtide.pipeline.cache.recalling import keep_search
from lowtide.pipeline.context import Context
from lowtide.pipeline.cost_graph import optimize_cost_graph
from lowtide.pipeline.interrupting import ctrl_c_ends_search
from lowtide.pipeline.outcome import Outcome
from lowtide.pipeline.writing import dry_run_of, write_outcome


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
    `plans` keeps the search's decisions, for later graphs of the same structure. In an
    `interruptible` job, Ctrl-C ends the search, and the best result so far is written.
    """
    if output is None and not options.dry_run:
        raise BadInput(NO_FOLDER)
    folder = folder_for(output, options, (graph, inputs))
    with ExitStack() as resources:
        staging = folder and resources.enter_context(folder.publishing(artifact_names(options)))
        scratch = resources.enter_context(scratch_folder(besides=folder.place if folder else None))
        context = Context(
            graph,
            options,
            scratch=scratch,
            output=staging or scratch,
            inputs=inputs,
            on_progress=on_progress,
            plans=plans,
        )
        if folder and not isinstance(model := context.source.graph, BufferList | CostGraph):
            folder.check(artifact_names(options, is_model=True, external_data=model.external_data))
        if interruptible:
            resources.enter_context(ctrl_c_ends_search(context))
        result: Result | DryRun
        if options.dry_run:
            result = dry_run_of(context)
        else:
            result = write_outcome(context, _run_stages(context), graph)
        text = result.model_dump_json(indent=2) + "\n"
        (context.output / RESULT).write_text(text, encoding="utf-8")
    keep_search(context)
    return result


def _run_stages(context: Context) -> Outcome:
    match context.source.graph:
        case BufferList() as buffers:
            return optimize_buffer_list(context, buffers)
        case CostGraph() as graph:
            return optimize_cost_graph(context, graph)
        case model:
            # Importing onnx and onnxruntime takes longer than most jobs of the other two kinds.
            from lowtide.pipeline.onnx import optimize_model

            return optimize_model(context, model)
