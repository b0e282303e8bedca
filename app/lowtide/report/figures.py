"""A result's figures and verdicts in words, the same on the page and in the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from lowtide.contract.options import Options
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Measured, Packing, Result, Verification
from lowtide.contract.wording import counted, listing

Basis = Literal["measured", "planned"]

_SAME_WITHIN = 0.005
_CLEARLY_MORE = 1.1
_MEASURED = {
    "Private memory": "private_bytes",
    "Peak while loading": "load_bytes",
    "Activation memory": "activation_bytes",
    "Resident memory": "resident_bytes",
}
"""An older server's result has only the activations."""


@dataclass(frozen=True)
class Figure:
    name: str
    basis: Basis
    before: str
    after: str
    change: str


@dataclass(frozen=True)
class MemoryFigure(Figure):
    before_bytes: int
    after_bytes: int


@dataclass(frozen=True)
class Verdict:
    good: bool
    text: str


def figures(result: Result) -> list[Figure]:
    before, after = result.planned.before, result.planned.after
    rows = _measured(result.measured) if result.measured else []
    rows.append(_memory("Peak", "planned", before.peak_bytes, after.peak_bytes))
    rows.append(_memory("Arena", "planned", before.arena_bytes, after.arena_bytes))
    if result.kind == "cost_graph" or after.overhead:
        cost = f"{1 + after.overhead:.1%}"
        rows.append(Figure("Cost", "planned", f"{1:.1%}", cost, f"{after.overhead:+z.1%}"))
    return rows


def leading_figure(result: Result, options: Options) -> MemoryFigure:
    """The figure that the job set out to lower."""
    by_name = {each.name: each for each in figures(result) if isinstance(each, MemoryFigure)}
    if result.kind == "cost_graph":
        return by_name["Peak"]
    if result.measured and options.target == "onnxruntime":
        return by_name["Private memory" if options.memory == "process" else "Activation memory"]
    return by_name["Arena"]


def verdicts(result: Result, *, with_packing: bool = True) -> list[Verdict]:
    found = [_verification(result.verification), *_against_free_alternatives(result.measured)]
    if result.budget_bytes is not None:
        met = bool(result.budget_met)
        outcome = "is met" if met else "is not met; this is the best plan found"
        found.append(Verdict(met, f"The budget of {format_bytes(result.budget_bytes)} {outcome}."))
    if result.packing and with_packing:
        found.append(_packing(result.packing, result.planned.after.arena_bytes))
    return found


def ceiling_note(result: Result) -> str | None:
    if not (ceiling := result.measured and result.measured.ceiling):
        return None
    return (
        f"That is a ceiling over {listing(ceiling.ranges)}, inputs and outputs included: the peak "
        f"of {counted(ceiling.requests, 'mixed request')} and then the largest, with "
        f"{format_bytes(ceiling.headroom_bytes)} on top for other streams."
    )


def toolchain_note(result: Result, options: Options) -> str | None:
    """What may be done with the delivered model."""
    if result.kind != "onnx":
        return None
    last = "Run lowtide last: quantizers and other optimizers skip what it wrote, or fail on it."
    if options.portable:
        return f"{last} This model is portable, and was verified in onnxruntime alone."
    return f"{last} For a runtime other than onnxruntime, use the option portable."


def process_note(result: Result) -> str | None:
    """What a container must allow for and, if weights fill that, how to lower it."""
    measured = result.measured
    if not (measured and measured.idle_bytes and (private_bytes := measured.after.private_bytes)):
        return None
    note = (
        f"A container's limit must cover {format_bytes(private_bytes + measured.idle_bytes)}: "
        f"{format_bytes(private_bytes)} of private memory, and {format_bytes(measured.idle_bytes)} "
        "for Python with an idle onnxruntime."
    )
    if result.estimated_process_bytes is None:
        return note
    lower = format_bytes(result.estimated_process_bytes)
    return f"{note} Most is weights, and memory=process would leave about {lower} or less."


def free_alternatives(result: Result) -> list[tuple[str, str, str]]:
    """Each one's name, private memory and latency."""
    return [
        (each.name, format_bytes(each.private_bytes or 0), _duration(each.latency_seconds))
        for each in (result.measured.free_alternatives if result.measured else ())
    ]


def _against_free_alternatives(measured: Measured | None) -> Iterator[Verdict]:
    if not (measured and measured.free_alternatives):
        return
    best = min(measured.free_alternatives, key=lambda each: each.private_bytes or 0)
    free_bytes, own_bytes = best.private_bytes or 0, measured.after.private_bytes or 0
    gives = f"The original with {best.name} takes {format_bytes(free_bytes)}"
    if free_bytes > _CLEARLY_MORE * own_bytes:
        yield Verdict(True, f"{gives}, and that is the best free alternative.")
    else:
        yield Verdict(False, f"{gives}, so that free alternative is as good.")


def basis_note(result: Result) -> str:
    planned = "Planned figures are worked out from the graph."
    if not (measured := result.measured):
        return f"{planned} Nothing was measured."
    threads = "1 thread" if measured.threads == 1 else f"{measured.threads} threads"
    return f"Measured in onnxruntime {measured.runtime_version}, CPU provider, {threads}. {planned}"


def _measured(measured: Measured) -> list[Figure]:
    before, after = measured.before, measured.after
    slowdown = after.latency_seconds / before.latency_seconds if before.latency_seconds else 1.0
    latencies = _duration(before.latency_seconds), _duration(after.latency_seconds)
    sizes = (
        (name, getattr(before, field), getattr(after, field)) for name, field in _MEASURED.items()
    )
    return [
        *(_memory(name, "measured", old, new) for name, old, new in sizes if old is not None),
        Figure("Latency", "measured", *latencies, f"{slowdown:.2f}x"),
    ]


def _memory(name: str, basis: Basis, before_bytes: int, after_bytes: int) -> MemoryFigure:
    before, after = format_bytes(before_bytes), format_bytes(after_bytes)
    change = _change(before_bytes, after_bytes)
    return MemoryFigure(name, basis, before, after, change, before_bytes, after_bytes)


def _change(before_bytes: int, after_bytes: int) -> str:
    smaller, larger = sorted((before_bytes, after_bytes))
    if larger - smaller <= _SAME_WITHIN * larger:
        return "the same" if smaller == larger else "about the same"
    direction = "less" if after_bytes < before_bytes else "more"
    if not smaller:
        return f"{format_bytes(larger)} {direction}"
    if larger >= 2 * smaller:
        return f"{larger / smaller:.1f}x {direction}"
    return f"{(larger - smaller) / before_bytes:.0%} {direction}"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _packing(packing: Packing, arena_bytes: int) -> Verdict:
    least_bytes = packing.lower_bound_bytes
    bound = f"no arena for these buffers is below {least_bytes:,} bytes"
    if packing.status == "optimal":
        return Verdict(True, f"The packing is optimal: {bound}.")
    if packing.status == "infeasible":
        also = " This one is optimal." if arena_bytes == least_bytes else ""
        return Verdict(False, f"Proven not to fit the budget: {bound}.{also}")
    excess = f"{arena_bytes - least_bytes:,} more ({arena_bytes / least_bytes - 1:.2%})"
    return Verdict(True, f"The packing is the best found: {bound}, and it takes {excess}.")


def _verification(verification: Verification) -> Verdict:
    if verification.status == "skipped":
        return Verdict(False, f"Not verified. {verification.reason or ''}".strip())
    error = verification.max_error
    lead = "Verified." if error is None else f"Verified, with a largest error of {error:.2g}."
    return Verdict(True, f"{lead} {verification.method or ''}".strip())
