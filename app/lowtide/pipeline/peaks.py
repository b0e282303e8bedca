"""Where the memory goes: over time, at the peak, and to weights."""

from itertools import pairwise

import numpy as np

from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Inspection, LiveValue, Peak
from lowtide.contract.wording import counted
from lowtide.graph.buffers import BufferList, live_profile, peak_bytes, pieces_of
from lowtide.graph.costs import CostGraph, Node
from lowtide.graph.lifetimes import Schedule, buffers_of, floor, listed
from lowtide.pipeline.job import Job

_MOST_SPANS = 512
_MOST_VALUES = 10


def inspection_of(job: Job, lowered: CostGraph | BufferList, weight_bytes: int) -> Inspection:
    if isinstance(lowered, CostGraph):
        buffers = buffers_of(lowered, listed(lowered))
        steps, peak = len(lowered.nodes), peak_of(buffers, lowered, listed(lowered))
        floor_bytes, floor_node = floor(lowered)
    else:
        buffers = lowered
        steps, peak = int(buffers.upper.max(initial=0)), peak_of(buffers, None, ())
        floor_bytes, floor_node = peak_bytes(buffers), None
    live_bytes = peak.live_bytes if peak else 0
    return Inspection(
        kind=job.source.kind,
        graph_hash=job.source.content_hash,
        steps=steps,
        buffers=len(buffers),
        weight_bytes=weight_bytes,
        peak_bytes=live_bytes,
        peak=peak,
        floor_bytes=floor_bytes,
        floor_node=floor_node.name if floor_node else None,
        profile_bytes=profile_bytes(buffers),
        warnings=[*job.warnings, *weight_warnings(weight_bytes, live_bytes)],
    )


def profile_bytes(buffers: BufferList) -> list[int]:
    """The most bytes live in each of up to 512 equal spans of steps."""
    steps, live_bytes = live_profile(buffers)
    if len(steps) < 2:
        return []
    first, length = int(steps[0]), int(steps[-1]) - int(steps[0])
    spans = min(length, _MOST_SPANS)
    edges = (first + length * span // spans for span in range(spans + 1))
    return [
        int(live_bytes[steps.searchsorted(start, "right") - 1 : steps.searchsorted(end)].max())
        for start, end in pairwise(edges)
    ]


def peak_of(buffers: BufferList, graph: CostGraph | None, schedule: Schedule) -> Peak | None:
    """What is live at the first step that needs the most."""
    steps, live_bytes = live_profile(buffers)
    if not live_bytes.any():
        return None
    step, total_bytes = int(steps[live_bytes.argmax()]), int(live_bytes.max())
    rows, lower, upper, bottom, top = pieces_of(buffers)
    live, held_bytes = np.flatnonzero((lower <= step) & (step < upper)), top - bottom
    largest = live[np.argsort(-held_bytes[live], kind="stable")[:_MOST_VALUES]]
    values = [LiveValue(name=buffers.ids[rows[n]], size_bytes=int(held_bytes[n])) for n in largest]
    node = next(node for node in graph.nodes if node.name == schedule[step]) if graph else None
    return Peak(
        step=step,
        node=node.name if node else None,
        op=node.op if node else None,
        live_bytes=total_bytes,
        values=values,
        summary=f"The planned peak is at step {step}{_running(node)}: "
        f"{format_bytes(total_bytes)} in {counted(len(live), 'value')}. "
        f"The largest is {values[0].name}, at {format_bytes(values[0].size_bytes)}.",
    )


def weight_warnings(weight_bytes: int, activation_bytes: int) -> list[str]:
    if weight_bytes <= activation_bytes:
        return []
    return [
        f"Weights ({format_bytes(weight_bytes)}), not activations "
        f"({format_bytes(activation_bytes)}), are what fills this model's memory at these sizes. "
        "Optimizing the whole process (memory=process) takes them off the heap."
    ]


def _running(node: Node | None) -> str:
    if node is None:
        return ""
    return f", in {node.name} ({node.op})" if node.op else f", in {node.name}"
