"""What to try next. Each rule speaks only if its advice can help and was not already followed."""

import math
from collections.abc import Callable, Iterator

from pydantic import JsonValue

from lowtide.contract.changes import Advice, OptionValues
from lowtide.contract.options import allowed_overhead
from lowtide.contract.passes import PASSES
from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import listing
from lowtide.graph.lifetimes import floor
from lowtide.report.figures import leading_figure
from lowtide.report.frontier import Point, frontier_of
from lowtide.report.material import Material

_WORTHWHILE = 0.9
"""A point is worth a new job if it needs at most this share of the memory."""
_NOTICEABLE_OVERHEAD = 0.03
_DOMINANT_SHARE = 0.5
_LOWERING = (
    "external",
    "prepack",
    "opaque",
    "chunk",
    "release",
    "order",
    "recompute",
    "pin",
    "in_place",
    "pack",
)
_BLIND_TO_LOOPS = ("chunk", "order", "recompute", "pin")


def advice_for(job: Material) -> list[Advice]:
    return [advice for rule in _RULES for advice in rule(job)]


def _advice(title: str, reason: str, **options: JsonValue) -> Advice:
    return Advice(title=title, reason=reason, options=options)


def _unverified(job: Material) -> Iterator[Advice]:
    if job.result.verification.status == "skipped":
        yield _advice(
            "Compare the outputs yourself",
            "This result was not verified. Run it beside the original where both can run.",
        )


def _weights(job: Material) -> Iterator[Advice]:
    result, options = job.result, job.options
    if result.estimated_process_bytes is not None and options.stages == 1:
        yield _advice(
            f"Take the whole process to about {format_bytes(result.estimated_process_bytes)}",
            "Weights are the larger part of it, and onnxruntime can map them from a file instead.",
            memory="process",
        )
    elif options.memory == "activations" and result.weight_bytes > _memory_bytes(job):
        can_cut = options.stages == options.accumulate == 1
        yield _advice(
            "Weights are what fills memory now",
            f"They take {format_bytes(result.weight_bytes)}, against "
            f"{format_bytes(_memory_bytes(job))}. Quantizing shrinks float weights: do that first, "
            "and run lowtide last." + " A pipeline spreads them over several devices." * can_cut,
            **({"stages": 2} if can_cut else {}),
        )


def _disabled_passes(job: Material) -> Iterator[Advice]:
    if not job.result.budget_met and (names := [n for n in _LOWERING if _could_help(n, job)]):
        purposes = " ".join(PASSES[name].summary for name in names)
        disabled, change = job.options.disable, OptionValues()
        if {*names} & {*disabled}:
            change["disable"] = [name for name in disabled if name not in names]
        if job.options.strategy:
            change["enable"] = [*job.options.enable, *names]
        cause = f"This job's option {'disable' if 'disable' in change else 'strategy'}"
        yield _advice(f"Let {listing(names)} run", f"{cause} rules that out. {purposes}", **change)


def _other_options(job: Material) -> Iterator[Advice]:
    for each in job.result.alternatives:
        title = f"Go down to about {format_bytes(each.memory_bytes)}"
        yield _advice(
            title, f"The search estimates {each.overhead:+z.0%} time for that.", **each.options
        )


def _less_memory(job: Material) -> Iterator[Advice]:
    """The cheapest point that meets a missed budget or, failing that, that gains enough."""
    result, memory_bytes = job.result, _memory_bytes(job)
    limit = allowed_overhead(job.options)
    beyond = [p for p in _points(job) if p.overhead > limit or result.budget_met]
    fitting = [p for p in beyond if p.memory_bytes <= (result.budget_bytes or 0) < memory_bytes]
    lower = [p for p in beyond if p.memory_bytes <= _WORTHWHILE * memory_bytes]
    if point := next(iter(fitting or lower), None):
        change = {"budget": budget_above(point.memory_bytes)} if result.budget_met else {}
        if point.overhead > limit:
            change["max_overhead"] = f"{math.ceil(110 * point.overhead)}%"
        title = (
            "Allow more overhead to meet the budget" if fitting else "Trade time for less memory"
        )
        yield _advice(title, _found(point), **change)


def _less_overhead(job: Material) -> Iterator[Advice]:
    points = _points(job)
    chosen = next((point for point in points if point.role == "chosen"), None)
    if job.options.budget is None and chosen and chosen.overhead > _NOTICEABLE_OVERHEAD:
        most_bytes = (chosen.memory_bytes + max(point.memory_bytes for point in points)) / 2
        cheaper = [p for p in points if p.overhead <= chosen.overhead / 2]
        if cheaper and (point := cheaper[-1]).memory_bytes < most_bytes:
            yield _advice(
                "Spend memory you have on speed",
                _found(point),
                budget=budget_above(point.memory_bytes),
            )


def _more_time(job: Material) -> Iterator[Advice]:
    result, options = job.result, job.options
    proven_bytes = {
        "buffers": result.packing and result.packing.lower_bound_bytes,
        "cost_graph": result.lower_bound and result.lower_bound.peak_bytes,
    }.get(result.kind)
    searched = (s.seconds for s in result.stages if s.name in ("order", "recompute", "pack"))
    ran_out = sum(searched) >= 0.8 * options.time_limit and options.iterations is None
    if proven_bytes and ran_out and not result.budget_met:
        gap = 1 - proven_bytes / max(_memory_bytes(job), 1)
        if gap >= 0.01:
            yield _advice(
                "Search for longer",
                f"The search used its {options.time_limit:g} s. It can gain at most {gap:.0%}: "
                f"nothing goes below {format_bytes(proven_bytes)}.",
                time_limit=min(math.ceil(4 * options.time_limit), 86_400),
            )


def _micro_batches(job: Material) -> Iterator[Advice]:
    options, result = job.options, job.result
    if not options.gradient or options.stages > 1 or result.budget_met:
        return
    has_statistics = any(node.op == "BatchNormalization" for node in job.before.nodes)
    # Gradients and their running sums are each as large as the weights, and do not shrink.
    if not has_statistics and result.planned.after.peak_bytes > 6 * result.weight_bytes:
        yield _advice(
            "Run smaller micro-batches",
            "Activations outweigh the gradients. If the batch has enough examples to divide, "
            "only one part's activations need exist at a time.",
            accumulate=2 * options.accumulate,
        )


def _half_precision(job: Material) -> Iterator[Advice]:
    options, graph = job.options, job.after.graph
    if graph and options.target == "arena" and options.precision == "fp32":
        floats = {name for name, form in graph.forms.items() if form.startswith("FLOAT[")}
        has_products = any(node.op in ("MatMul", "Gemm", "Conv") for node in job.before.nodes)
        if has_products and not job.result.budget_met and _hold_the_peak(floats, job):
            yield _advice(
                "Compute in half precision",
                "fp32 tensors hold most of the peak. Answers then agree to 1e-2, not 1e-4.",
                precision="fp16",
            )


def _floor(job: Material) -> Iterator[Advice]:
    """What only a change to the input can lower."""
    result, graph = job.result, job.after.graph
    if not result.peak or result.budget_met:
        return
    if graph is None:
        if result.peak.live_bytes >= _WORTHWHILE * result.planned.after.arena_bytes:
            yield _advice(
                f"Shorten the lifetimes at step {result.peak.step:,}",
                f"{format_bytes(result.peak.live_bytes)} are live there, and no offsets can share "
                "those bytes. A cost graph would let lowtide reorder and recompute.",
            )
    elif suggested := result.suggested_slice:
        reason = f"{suggested.sentence()}. Any index of numpy's integers and ranges will do."
        yield _advice(f"Return only part of {suggested.output}", reason, **suggested.options)
    elif not job.options.gradient and _hold_the_peak(set(graph.outputs), job):
        yield _advice("Return less", "Outputs hold most of the peak, and must exist whole.")
    elif result.kind == "cost_graph":
        floor_bytes, node = floor(graph)
        if node and floor_bytes >= _WORTHWHILE * result.peak.live_bytes:
            needs = f"It alone needs {format_bytes(floor_bytes)}, under any schedule."
            yield _advice(f"Split {node.name}", needs)


def _real_inputs(job: Material) -> Iterator[Advice]:
    if job.result.kind == "onnx" and job.result.measured and not job.has_sample:
        yield Advice(
            title="Verify on your own data",
            reason="The inputs were generated. Real ones take the model's usual paths and sizes.",
            needs_inputs=True,
            flags="--inputs sample.npz",
        )


_RULES: tuple[Callable[[Material], Iterator[Advice]], ...] = (
    _unverified,
    _weights,
    _disabled_passes,
    _other_options,
    _less_memory,
    _micro_batches,
    _half_precision,
    _more_time,
    _floor,
    _less_overhead,
    _real_inputs,
)


def _memory_bytes(job: Material) -> int:
    return leading_figure(job.result, job.options).after_bytes


def _could_help(name: str, job: Material) -> bool:
    info, options, kind = PASSES[name], job.options, job.result.kind
    transforms = [PASSES[n] for n in job.result.strategy.applied if PASSES[n].changes == "what"]
    return (
        name in options.disabled
        and kind in info.kinds
        and options.target in info.targets
        and info.memory in (None, options.memory)
        and (info.portable or not options.portable)
        and all(map(info.goes_with, transforms))
        and not (options.accumulate > 1 and name in _BLIND_TO_LOOPS)
        and _has_room(name, job)
    )


def _has_room(name: str, job: Material) -> bool:
    """Packing can't go below the peak, nor scheduling below the widest node."""
    after, graph = job.result.planned.after, job.after.graph
    if name == "pack":
        is_goal = leading_figure(job.result, job.options).name == "Arena"
        return is_goal and after.arena_bytes > after.peak_bytes
    return not (
        graph and name in ("order", "recompute", "pin") and floor(graph)[0] >= after.peak_bytes
    )


def _points(job: Material) -> list[Point]:
    """Where the frontier is in the units that a budget is."""
    frontier = frontier_of(job.result)
    return frontier.efficient if frontier and job.result.kind == "cost_graph" else []


def _found(point: Point) -> str:
    size = format_bytes(point.memory_bytes)
    return f"The search also found {size}, at {point.overhead:+z.1%} overhead."


def budget_above(memory_bytes: float) -> str:
    """A little above the figure, since a measurement does not repeat to the byte."""
    size_bytes = math.ceil(1.02 * memory_bytes)
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size_bytes >= 10 << shift:
            return f"{math.ceil(size_bytes / (1 << shift))}{unit}"
    return str(size_bytes)


def _hold_the_peak(names: set[str], job: Material) -> bool:
    timeline, ids = job.after.timeline, job.after.plan.buffers.ids
    live = timeline.live_at(timeline.peak_moment)
    theirs = [at for at in live.tolist() if ids[timeline.pieces.row[at]] in names]
    return int(timeline.held_bytes[theirs].sum()) > _DOMINANT_SHARE * job.after.plan.peak_bytes
