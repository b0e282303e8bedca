"""An optimizing job: read the graph, run the stages for its kind, and write the artifacts."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.contract.plan_cache import PlanStore
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Result, Reuse, Strategy
from lowtide.files.folder import NO_FOLDER, REPORT, RESULT, earlier_result, publishing
from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph
from lowtide.graph.plans import write_plan
from lowtide.pipeline.buffer_list import optimize_buffer_list
from lowtide.pipeline.cache.recalling import keep_search
from lowtide.pipeline.context import Context
from lowtide.pipeline.cost_graph import optimize_cost_graph
from lowtide.pipeline.explaining import peak_of, weight_warnings
from lowtide.pipeline.interrupting import ctrl_c_ends_search
from lowtide.pipeline.outcome import Outcome
from lowtide.pipeline.records import dump, stages_of
from lowtide.pipeline.reuse import reuse_columns, reuse_of, takeovers_in
from lowtide.report.material import Material, Run
from lowtide.report.page import render_page

_INTERRUPTED = "The search was interrupted. This is the best that it had found; more time may gain."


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
    with ExitStack() as resources:
        staging = scratch = Path(resources.enter_context(TemporaryDirectory(prefix="lowtide-")))
        if output is not None and not (options.dry_run and earlier_result(output)):
            staging = resources.enter_context(publishing(output, graph=graph, inputs=inputs))
        context = Context(
            graph,
            options,
            scratch=scratch,
            output=staging,
            inputs=inputs,
            on_progress=on_progress,
            plans=plans,
        )
        if interruptible:
            resources.enter_context(ctrl_c_ends_search(context))
        result = (
            _dry_run(context) if options.dry_run else _write(context, _run_stages(context), graph)
        )
        (staging / RESULT).write_text(result.model_dump_json(indent=2) + "\n", encoding="utf-8")
    keep_search(context)
    return result


def _dry_run(context: Context) -> DryRun:
    return DryRun(
        dry_run=True,
        kind=context.source.kind,
        graph_hash=context.source.content_hash,
        strategy=context.compiled,
        warnings=[*context.warnings, *_refusals(context.compiled, context.options)],
    )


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


def _write(context: Context, outcome: Outcome, graph: Path) -> Result:
    with context.stage("write") as stage:
        found = takeovers_in(outcome.plan)
        write_plan(outcome.plan, context.output, reuse=reuse_columns(found))
        stage.summary = "Wrote the plan."
        dump(context.stages, context.output)
    result = _result(context, outcome, reuse_of(outcome.plan, found))
    material = Material(
        file_name=graph.name,
        result=result,
        options=context.options,
        before=Run(
            outcome.opened_reference or outcome.reference, outcome.reference_graph or outcome.graph
        ),
        after=Run(outcome.opened_plan or outcome.plan, outcome.graph),
        written=Run(outcome.plan, outcome.graph) if outcome.opened_plan else None,
        modules=outcome.modules,
        has_sample=context.inputs is not None,
    )
    (context.output / REPORT).write_text(render_page(material), encoding="utf-8")
    return result


def _result(context: Context, outcome: Outcome, reuse: Reuse) -> Result:
    strategy = context.passes.strategy()
    measured, planned = outcome.measured, outcome.planned
    activation_bytes = measured.before.activation_bytes if measured else planned.before.peak_bytes
    return Result(
        kind=context.source.kind,
        graph_hash=context.source.content_hash,
        budget_bytes=outcome.budget_bytes,
        budget_met=outcome.budget_met,
        planned=planned,
        measured=measured,
        verification=outcome.verification,
        peak=peak_of(outcome.plan.buffers, outcome.graph, outcome.plan.step_nodes),
        lower_bound=context.findings.lower_bound,
        packing=context.findings.packing,
        frontier=list(context.findings.frontier),
        measured_frontier=list(context.findings.trials),
        weight_bytes=outcome.weight_bytes,
        recomputed_edges=list(outcome.recomputed_edges),
        reuse=reuse,
        split=outcome.split,
        strategy=strategy,
        stages=list(stages_of(context.stages)),
        plan_reused=context.recalled is not None,
        warnings=[
            *([_INTERRUPTED] if context.is_interrupted else []),
            *context.warnings,
            *_refusals(strategy, context.options),
            *weight_warnings(outcome.weight_bytes, activation_bytes),
        ],
    )


def _refusals(strategy: Strategy, options: Options) -> list[str]:
    return [
        f"The {each.name} pass was asked for and left out. {each.reason}"
        for each in strategy.disabled
        if each.name in options.enable
    ]
