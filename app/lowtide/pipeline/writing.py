"""The last stage: a job's plan, result and report."""

from pathlib import Path

from lowtide.contract.options import Options
from lowtide.contract.results import DryRun, Result, Reuse, Strategy
from lowtide.files.folder import REPORT
from lowtide.graph.plans import write_plan
from lowtide.pipeline.context import Context
from lowtide.pipeline.explaining import peak_of, weight_warnings
from lowtide.pipeline.outcome import Outcome
from lowtide.pipeline.records import dump, stages_of
from lowtide.pipeline.reuse import reuse_columns, reuse_of, reuses_in
from lowtide.report.material import Material, Run
from lowtide.report.page import render_page

_INTERRUPTED = "The search was interrupted. This is the best that it had found; more time may gain."


def write_outcome(context: Context, outcome: Outcome, graph: Path) -> Result:
    with context.stage("write") as stage:
        found = reuses_in(outcome.plan)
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


def dry_run_of(context: Context) -> DryRun:
    return DryRun(
        dry_run=True,
        kind=context.source.kind,
        graph_hash=context.source.content_hash,
        strategy=context.compiled,
        warnings=[*context.warnings, *_refusals(context.compiled, context.options)],
    )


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
        weights=context.weights,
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
