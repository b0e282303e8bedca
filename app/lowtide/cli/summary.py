"""A result or an inspection, as a terminal shows it."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from lowtide.cli.text import printable
from lowtide.contract.options import Options
from lowtide.contract.passes import KIND_NAMES, PASSES
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import (
    DryRun,
    Inspection,
    Peak,
    RecomputedEdge,
    Result,
    Reuse,
    Strategy,
)
from lowtide.contract.running import RunResult
from lowtide.contract.split import Split
from lowtide.contract.wording import counted, listing
from lowtide.report.figures import basis_note, figures, leading_figure, verdicts

_MOST_EDGES = 5
_MOST_POINTS = 6
_MOST_SCALARS = 8
_MOST_TAKEOVERS = 3


def print_result(result: Result, options: Options, output: Path) -> None:
    console = _console()
    leading = leading_figure(result, options)
    headline = f"{leading.before} -> {leading.after}, {leading.change}"
    _say(console, f"{leading.name} ({leading.basis}): {headline}", "bold")
    console.print(_figures_table(result))
    _say(console, basis_note(result), "dim")
    for verdict in verdicts(result):
        _say(console, verdict.text, "green" if verdict.good else "yellow")
    if result.peak:
        _say(console, result.peak.summary)
    _recomputed(console, result.recomputed_edges)
    _reused(console, result.reuse)
    _trade_off(console, result)
    if result.split:
        _split(console, result.split)
    _passes(console, "Passes that ran", result.strategy)
    if result.plan_reused:
        _say(console, "Reused an earlier search on this structure. To search again: --no-cache")
    _warn(console, result.warnings)
    product = output / ("model.onnx" if result.kind == "onnx" else "plan.json")
    _say(console, f"Wrote {product}. The report is {output / 'report.html'}")


def print_dry_run(dry_run: DryRun) -> None:
    console = _console()
    _passes(console, "Passes that would be tried", dry_run.strategy)
    _warn(console, dry_run.warnings)


def print_inspection(inspection: Inspection) -> None:
    console = _console()
    _say(console, f"Peak (planned): {format_bytes(inspection.peak_bytes)}", "bold")
    counts = f"{counted(inspection.steps, 'step')} and {counted(inspection.buffers, 'buffer')}"
    _say(console, f"This is {KIND_NAMES[inspection.kind]} with {counts}.")
    if inspection.weight_bytes:
        _say(console, f"Its weights take {format_bytes(inspection.weight_bytes)} besides.")
    if inspection.peak:
        _say(console, inspection.peak.summary)
        console.print(_peak_table(inspection.peak))
    if inspection.floor_node is not None:
        floor = format_bytes(inspection.floor_bytes)
        _say(console, f"No order gets below {floor}, which {inspection.floor_node} needs alone.")
    _warn(console, inspection.warnings)


def print_run(result: RunResult, output: Path) -> None:
    console = _console()
    work = f"Ran {counted(result.steps, 'step')} on the {result.device} device"
    arena = f"an arena of {format_bytes(result.arena_bytes)}"
    _say(console, f"{work} in {result.seconds:,.3f} s, in {arena}.", "bold")
    if result.scratch_peak_bytes:
        used, size = map(format_bytes, (result.scratch_peak_bytes, result.scratch_bytes))
        _say(console, f"Kernels used {used} of the {size} of scratch space beside it.")
    if outside := result.outside_arena:
        names = listing([f"{each.name} ({format_bytes(each.size_bytes)})" for each in outside])
        _say(console, f"Outside the arena: {names}.")
    for name, series in list(result.scalars.items())[:_MOST_SCALARS]:
        ends = series[:1] + series[1:][-1:]
        shown = ("not finite" if number is None else f"{number:.6g}" for number in ends)
        _say(console, f"{name}: {' -> '.join(shown)}")
    _warn(console, result.warnings)
    _say(console, f"Wrote {output}")


def _console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    return Console(markup=False, emoji=False, highlight=False)


def _say(console: Console, text: str, style: str | None = None) -> None:
    """Left to the terminal to wrap, so that paths can be copied and lines searched for."""
    console.print(printable(text), style=style, soft_wrap=True)


def _warn(console: Console, warnings: Sequence[str]) -> None:
    for warning in warnings:
        _say(console, f"Warning: {warning}", "yellow")


def _passes(console: Console, heading: str, strategy: Strategy) -> None:
    """A transform that nobody asked for needs no excuse."""
    _say(console, f"{heading}: {', '.join(strategy.applied) or 'none'}.")
    for disabled in strategy.disabled:
        if disabled.name not in PASSES or PASSES[disabled.name].changes == "how":
            _say(console, f"Left out {disabled.name}: {disabled.reason}", "dim")


def _recomputed(console: Console, edges: Sequence[RecomputedEdge]) -> None:
    for edge in sorted(edges, key=lambda edge: -edge.saved_bytes)[:_MOST_EDGES]:
        _say(
            console,
            f"Recomputed {edge.value} of {edge.source} in {edge.target} "
            f"({edge.type.replace('_', '-')}): saves {format_bytes(edge.saved_bytes)} "
            f"for {edge.cost:,.0f} flops.",
        )
    if len(edges) > _MOST_EDGES:
        _say(console, f"The report lists all {len(edges):,} recomputed edges.", "dim")


def _reused(console: Console, reuse: Reuse | None) -> None:
    if not reuse or not reuse.largest:
        return
    total = counted(reuse.takeovers + reuse.in_place, "time")
    _say(console, f"Bytes are reused {total}; plan.json has each. The largest:")
    for each in reuse.largest[:_MOST_TAKEOVERS]:
        size, how = format_bytes(each.size_bytes), ", in place" if each.in_place else ""
        _say(console, f"  {each.heir} takes over {size} from {each.previous}{how}.")


def _trade_off(console: Console, result: Result) -> None:
    if bound := result.lower_bound:
        _say(
            console,
            f"Within the overhead allowed, no peak is below {format_bytes(bound.peak_bytes)}. "
            f"No schedule that fits where this one does adds less than {bound.overhead:.2%}.",
        )
    if len(points := result.frontier) > 1:
        last = len(points) - 1
        shown = sorted({round(last * n / (_MOST_POINTS - 1)) for n in range(_MOST_POINTS)})
        prices = (f"{format_bytes(points[n].peak_bytes)} +{points[n].overhead:.1%}" for n in shown)
        _say(console, f"What other budgets cost: {', '.join(prices)}.")


def _split(console: Console, split: Split) -> None:
    _say(console, f"Pipeline of {len(split.stages)} stages (planned):", "bold")
    console.print(_split_table(split))
    for stage in split.stages:
        takes = listing(stage.inputs) or "nothing"
        _say(console, f"{stage.file} takes {takes}, and gives {listing(stage.outputs)}.", "dim")
    crossing = listing(list(map(format_bytes, split.crossing_bytes)))
    shared = sum(len(weight.stages) > 1 for weight in split.layout)
    _say(console, f"Across the cuts: {crossing}.")
    _say(
        console,
        f"The report says where each weight lives, with {shared:,} of {len(split.layout):,} in "
        "several stages.",
    )
    _say(console, split.schedule.summary)


def _split_table(split: Split) -> Table:
    names = ("nodes", "weights", "activations", "peak", "flops")
    numbers = (Column(name, justify="right") for name in names)
    table = Table("", *numbers, box=None, padding=(0, 0, 0, 2))
    for stage in split.stages:
        sizes = map(format_bytes, (stage.weight_bytes, stage.activation_bytes, stage.peak_bytes))
        table.add_row(stage.file, f"{stage.nodes:,}", *sizes, f"{stage.cost:.3g}")
    return table


def _figures_table(result: Result) -> Table:
    numbers = (Column(name, justify="right") for name in ("before", "after", "change"))
    table = Table("", Column(style="dim"), *numbers, box=None, padding=(0, 0, 0, 2))
    for figure in figures(result):
        table.add_row(figure.name, figure.basis, figure.before, figure.after, figure.change)
    return table


def _peak_table(peak: Peak) -> Table:
    numbers = (Column(name, justify="right", no_wrap=True) for name in ("size", "share"))
    table = Table(*numbers, Column("value", overflow="fold"), box=None, padding=(0, 0, 0, 2))
    for value in peak.values:
        share = f"{value.size_bytes / peak.live_bytes:.0%}"
        table.add_row(format_bytes(value.size_bytes), share, printable(value.name))
    return table
