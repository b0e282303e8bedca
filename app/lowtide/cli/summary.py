"""A job's result, as a terminal shows it."""

from collections.abc import Sequence
from pathlib import Path

from rich.table import Column, Table

from lowtide.cli.terminal import Terminal
from lowtide.contract.changes import Advice
from lowtide.contract.options import Options
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import (
    DryRun,
    RecomputedEdge,
    Result,
    Reuse,
)
from lowtide.contract.running import RunResult
from lowtide.contract.split import Split
from lowtide.contract.wording import counted, listing, printable
from lowtide.report.figures import (
    Basis,
    basis_note,
    ceiling_note,
    figures,
    leading_figure,
    process_note,
    toolchain_note,
    verdicts,
)
from lowtide.report.passes import Cause, causes_of, left_out

_MOST_EDGES = 5
_MOST_POINTS = 6
_MOST_SCALARS = 8
_MOST_TAKEOVERS = 3


def print_result(result: Result, options: Options, output: Path | None = None) -> None:
    terminal = Terminal()
    leading = leading_figure(result, options)
    headline = f"{leading.before} -> {leading.after}, {leading.change}"
    terminal.say(f"{leading.name} ({leading.basis}): {headline}", "bold")
    for note in filter(None, (ceiling_note(result), process_note(result))):
        terminal.say(note)
    terminal.print(_figures_table(result, leading.basis))
    terminal.say(basis_note(result), "dim")
    for verdict in verdicts(result, with_packing=leading.basis == "planned"):
        terminal.say(verdict.text, "green" if verdict.good else "yellow")
    _causes(terminal, causes_of(result, options))
    if result.peak:
        terminal.say("What is left:", "bold")
        terminal.say(f"  {result.peak.summary}")
    _recomputed(terminal, result.recomputed_edges)
    if leading.basis == "planned":  # onnxruntime chooses offsets of its own.
        _reused(terminal, result.reuse)
    _trade_off(terminal, result)
    if result.split:
        _split(terminal, result.split)
    for sentence in result.weights.sentences() if result.weights else ():
        terminal.say(sentence)
    _what_to_try(terminal, result.advice)
    if result.plan_reused:
        terminal.say("Reused an earlier search on this structure. To search again: --no-cache")
    if toolchain := toolchain_note(result, options):
        terminal.say(toolchain)
    terminal.warn(result.warnings)
    if output:
        product = output / ("model.onnx" if result.kind == "onnx" else "plan.json")
        terminal.say(f"Wrote {product}. The report is {output / 'report.html'}")


def print_dry_run(dry_run: DryRun) -> None:
    terminal = Terminal()
    terminal.say(f"Passes that would be tried: {', '.join(dry_run.strategy.applied) or 'none'}.")
    expected, _ = left_out(dry_run)  # A pass that nobody would expect here needs no excuse.
    for disabled in expected:
        terminal.say(f"Left out {disabled.name}: {disabled.reason}", "dim")
    terminal.warn(dry_run.warnings)


def print_run(result: RunResult, output: Path | None = None) -> None:
    terminal = Terminal()
    work = f"Ran {counted(result.steps, 'step')} on the {result.device} device"
    arena = f"an arena of {format_bytes(result.arena_bytes)}"
    terminal.say(f"{work} in {result.seconds:,.3f} s, in {arena}.", "bold")
    if result.scratch_peak_bytes:
        used, size = map(format_bytes, (result.scratch_peak_bytes, result.scratch_bytes))
        terminal.say(f"Kernels used {used} of the {size} of scratch space beside it.")
    if outside := result.outside_arena:
        names = listing([f"{each.name} ({format_bytes(each.size_bytes)})" for each in outside])
        terminal.say(f"Outside the arena: {names}.")
    for name, series in list(result.scalars.items())[:_MOST_SCALARS]:
        ends = series[:1] + series[1:][-1:]
        shown = ("not finite" if number is None else f"{number:.6g}" for number in ends)
        terminal.say(f"{name}: {' -> '.join(shown)}")
    terminal.warn(result.warnings)
    if output:
        terminal.say(f"Wrote {output}")


def _causes(terminal: Terminal, causes: Sequence[Cause]) -> None:
    if causes:
        terminal.say("What changed:", "bold")
    for cause in causes:
        terminal.say(f"  {cause.name}: {cause.purpose} {cause.effect}".rstrip())


def _what_to_try(terminal: Terminal, advice: Sequence[Advice]) -> None:
    """What other options would do. The report also has what takes another input."""
    if changes := [each for each in advice if each.options]:
        terminal.say("What to try:", "bold")
    for each in changes:
        terminal.say(f"  {each.title}: {each.flags}" if each.flags else f"  {each.title}.")
        terminal.say(f"    {each.reason}", "dim")


def _recomputed(terminal: Terminal, edges: Sequence[RecomputedEdge]) -> None:
    for edge in sorted(edges, key=lambda edge: -edge.saved_bytes)[:_MOST_EDGES]:
        terminal.say(
            f"Recomputed {edge.value} of {edge.source} in {edge.target} "
            f"({edge.type.replace('_', '-')}): saves {format_bytes(edge.saved_bytes)} "
            f"for {edge.cost:,.0f} flops.",
        )
    if len(edges) > _MOST_EDGES:
        terminal.say(f"The report lists all {len(edges):,} recomputed edges.", "dim")


def _reused(terminal: Terminal, reuse: Reuse | None) -> None:
    if not reuse or not reuse.largest:
        return
    total = counted(reuse.takeovers + reuse.in_place, "time")
    terminal.say(f"Bytes are reused {total}; plan.json has each. The largest:")
    for each in reuse.largest[:_MOST_TAKEOVERS]:
        size, how = format_bytes(each.size_bytes), ", in place" if each.in_place else ""
        terminal.say(f"  {each.heir} takes over {size} from {each.previous}{how}.")


def _trade_off(terminal: Terminal, result: Result) -> None:
    if bound := result.lower_bound:
        least = format_bytes(bound.peak_bytes)
        terminal.say(f"Within the overhead allowed, no peak is below {least}.")
        if bound.overhead:
            terminal.say(f"No schedule that fits as this does adds less than {bound.overhead:.2%}.")
    if len(points := result.frontier) > 1:
        last = len(points) - 1
        shown = sorted({round(last * n / (_MOST_POINTS - 1)) for n in range(_MOST_POINTS)})
        prices = (f"{format_bytes(points[n].peak_bytes)} +{points[n].overhead:.1%}" for n in shown)
        terminal.say(f"What other budgets cost: {', '.join(prices)}.")


def _split(terminal: Terminal, split: Split) -> None:
    terminal.say(f"Pipeline of {len(split.stages)} stages (planned):", "bold")
    terminal.print(_split_table(split))
    for stage in split.stages:
        takes = listing(stage.inputs) or "nothing"
        terminal.say(f"{stage.file} takes {takes}, and gives {listing(stage.outputs)}.", "dim")
    crossing = listing(list(map(format_bytes, split.crossing_bytes)))
    shared = sum(len(weight.stages) > 1 for weight in split.layout)
    terminal.say(f"Across the cuts: {crossing}.")
    terminal.say(
        f"The report says where each weight lives, with {shared:,} of {len(split.layout):,} in "
        "several stages.",
    )
    terminal.say(split.schedule.summary)


def _split_table(split: Split) -> Table:
    names = ("nodes", "weights", "activations", "peak", "flops")
    numbers = (Column(name, justify="right") for name in names)
    table = Table("", *numbers, box=None, padding=(0, 0, 0, 2))
    for stage in split.stages:
        sizes = map(format_bytes, (stage.weight_bytes, stage.activation_bytes, stage.peak_bytes))
        table.add_row(printable(stage.file), f"{stage.nodes:,}", *sizes, f"{stage.cost:.3g}")
    return table


def _figures_table(result: Result, basis: Basis) -> Table:
    """Only the figures that apply to the target. result.json and the report have them all."""
    numbers = (Column(name, justify="right") for name in ("before", "after", "change"))
    table = Table("", Column(style="dim"), *numbers, box=None, padding=(0, 0, 0, 2))
    for figure in (each for each in figures(result) if each.basis == basis):
        table.add_row(figure.name, figure.basis, figure.before, figure.after, figure.change)
    return table
