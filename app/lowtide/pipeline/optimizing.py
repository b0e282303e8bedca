"""An optimizing job: read the graph, run the stages for its kind, and write the artifacts."""

from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide.contract.options import Options
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import Result, Reuse
from lowtide.graph.buffers import BufferList
from lowtide.graph.costs import CostGraph
from lowtide.graph.plans import write_plan
from lowtide.pipeline.buffer_list import optimize_buffer_list
from lowtide.pipeline.context import Context
from lowtide.pipeline.cost_graph import optimize_cost_graph
from lowtide.pipeline.explaining import peak_of, profile_bytes, weight_warnings
from lowtide.pipeline.folder import REPORT, RESULT, publishing
from lowtide.pipeline.outcome import Outcome
from lowtide.pipeline.reuse import reuse_columns, reuse_of, takeovers_in
from lowtide.report.page import render_page


def optimize(
    graph: Path,
    output: Path,
    options: Options,
    *,
    inputs: Path | None = None,
    on_progress: OnProgress | None = None,
) -> Result:
    """Optimize a graph of any kind. `output` gets all of the artifacts or, on an error, none."""
    with (
        publishing(output, graph=graph, inputs=inputs) as staging,
        TemporaryDirectory(prefix="lowtide-") as scratch,
    ):
        context = Context(
            graph,
            options,
            scratch=Path(scratch),
            output=staging,
            inputs=inputs,
            on_progress=on_progress,
        )
        return _write(context, _run_stages(context))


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


def _write(context: Context, outcome: Outcome) -> Result:
    with context.stage("write") as stage:
        found = takeovers_in(outcome.plan)
        write_plan(outcome.plan, context.output, reuse=reuse_columns(found))
        stage.summary = "Wrote the plan."
    result = _result(context, outcome, reuse_of(outcome.plan, found))
    page = render_page(
        result,
        context.options,
        before_bytes=profile_bytes(outcome.reference.buffers),
        after_bytes=profile_bytes(outcome.plan.buffers),
    )
    (context.output / REPORT).write_text(page, encoding="utf-8")
    (context.output / RESULT).write_text(result.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return result


def _result(context: Context, outcome: Outcome, reuse: Reuse) -> Result:
    strategy = context.passes.strategy()
    measured, planned = outcome.measured, outcome.planned
    activation_bytes = measured.before.activation_bytes if measured else planned.before.peak_bytes
    refusals = [
        f"The {each.name} pass was asked for and left out. {each.reason}"
        for each in strategy.disabled
        if each.name in context.options.enable
    ]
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
        weight_bytes=outcome.weight_bytes,
        recomputed_edges=list(outcome.recomputed_edges),
        reuse=reuse,
        strategy=strategy,
        stages=context.stages,
        warnings=[
            *context.warnings,
            *refusals,
            *weight_warnings(outcome.weight_bytes, activation_bytes),
        ],
    )
