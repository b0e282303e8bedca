"""What each pass did, and which of them lowered the figure that the job set out to lower."""

from dataclasses import dataclass

from lowtide.contract.options import Options
from lowtide.contract.passes import PASSES
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import DisabledPass, DryRun, Result, Stage
from lowtide.report.figures import leading_figure

_UNPLANNED = ("external", "prepack", "opaque", "release")
"""They lower what onnxruntime holds, and not the planned peak."""


@dataclass(frozen=True)
class PassSummary:
    name: str
    purpose: str
    account: str
    saved_bytes: int
    """Of the planned peak."""


@dataclass(frozen=True)
class Cause:
    name: str
    purpose: str
    effect: str


def summaries_of(result: Result) -> list[PassSummary]:
    """A newer server's result may name a pass that is not known here."""
    return [
        PassSummary(
            name=name,
            purpose=PASSES[name].summary,
            account=" ".join(dict.fromkeys(s.summary for s in _own(name, result))),
            saved_bytes=-sum(stage.peak_change_bytes for stage in _own(name, result)),
        )
        for name in result.strategy.applied
        if name in PASSES
    ]


def causes_of(result: Result, options: Options) -> list[Cause]:
    """The greatest first, and then those that leave the planned peak as it is."""
    lowering = sorted(summaries_of(result), key=lambda summary: -summary.saved_bytes)
    effects = {
        summary.name: _saving(summary)
        for summary in lowering
        if summary.saved_bytes > 0.005 * result.planned.before.peak_bytes
    }
    before, after = result.planned.before, result.planned.after
    unused = [format_bytes(each.arena_bytes - each.peak_bytes) for each in (before, after)]
    effects |= {name: "" for name in _UNPLANNED if name in result.strategy.applied}
    if (
        "pack" in result.strategy.applied
        and leading_figure(result, options).name == "Arena"
        and before.arena_bytes - before.peak_bytes > after.arena_bytes - after.peak_bytes
    ):
        effects["pack"] = f"Unused space at the peak falls from {unused[0]} to {unused[1]}."
    return [Cause(name, PASSES[name].summary, effect) for name, effect in effects.items()]


def left_out(result: Result | DryRun) -> tuple[list[DisabledPass], list[DisabledPass]]:
    """Those that might have run on this input, and those that nobody would expect to."""

    def is_expected(name: str) -> bool:
        info = PASSES.get(name)
        return not info or (info.changes == "how" and result.kind in info.kinds)

    disabled = result.strategy.disabled
    return (
        [each for each in disabled if is_expected(each.name)],
        [each for each in disabled if not is_expected(each.name)],
    )


def _saving(summary: PassSummary) -> str:
    saved = f"It takes {format_bytes(summary.saved_bytes)} off the planned peak"
    is_transform = PASSES[summary.name].changes == "what"
    return f"{saved}, and “before” already includes that." if is_transform else f"{saved}."


def _own(name: str, result: Result) -> list[Stage]:
    return [stage for stage in result.stages if stage.name == name]
