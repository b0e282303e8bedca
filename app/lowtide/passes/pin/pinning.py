"""Chooses a listing, and as few gates as it can, to hold onnxruntime to a schedule's peak.

A gate between every two steps would force the schedule, but gates stand in the way of fusions. So
only those stay that the peak needs, and those that keep a recomputed node from being merged with
its twin.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import onnx_ir as ir

from lowtide.graph.lifetimes import Schedule
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import randomness, reads
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.gates import Gate, gated_graph, insert_gates, proven_lengths
from lowtide.passes.pin.gating import possible_gates, twins_in
from lowtide.passes.pin.thinning import needed_gates
from lowtide.passes.pin.walk import depth_first, peak_in, runtime_graph, runtime_order
from lowtide.solvers.deadline import NEVER, Deadline

LEAST_OPSET = 7
"""Where Add began to broadcast."""

_SLACK = 0.02
"""The share of the peak that is not worth a gate."""

_RENUMBERED = frozenset({"AveragePool", "Conv", "Gemm", "MatMul", "MatMulInteger", "MaxPool"})
"""onnxruntime replaces these with fused nodes and lists those last, which undoes a listing."""


@dataclass(frozen=True)
class Pinned:
    model: OnnxModel
    peak_bytes: int
    """Planned, in the order that onnxruntime is expected to take."""
    gates: int
    kept: tuple[int, ...]
    """The places of those that stayed, among the gates that could be dropped."""


def pin(
    model: OnnxModel,
    env: ShapeEnv,
    schedule: Schedule,
    *,
    deadline: Deadline = NEVER,
    kept: Sequence[int] | None = None,
) -> Pinned:
    """A clone that onnxruntime runs as scheduled wherever that matters to the peak.

    `schedule` is one of `lower(model, shapes)`. Past `deadline`, the gates that are left all stay.
    With an earlier result's `kept`, there is no search.
    """
    clone = apply_schedule(model, schedule)
    steps = list(clone.ir.graph)[len(clone.ir.graph) - len(schedule) :]
    env = _carried_env(model, env, clone, dict(zip(steps, schedule, strict=True)))
    graph = runtime_graph(clone, env)
    trusts_listing = not any(node.op_type in _RENUMBERED for node in steps)

    def peak_with(gates: list[Gate]) -> int:
        gated = gated_graph(graph, gates)
        backwards = runtime_order(gated)
        orders = [runtime_order(gated, backwards), *([] if trusts_listing else [backwards])]
        return max(peak_in(gated, order) for order in orders)

    twins = twins_in(steps, schedule)
    possible = list(possible_gates(clone, env, steps))
    firm = [gate for gate in possible if gate.reader in twins]
    loose = [gate for gate in possible if gate.reader not in twins]
    if kept is None:
        allowed_bytes = (1 + _SLACK) * peak_with(possible)

        def suffice(some: list[Gate]) -> bool:
            return peak_with(firm + some) <= allowed_bytes

        needed = set(needed_gates(loose, graph, suffice, deadline))
        kept = [at for at, gate in enumerate(loose) if gate in needed]
    gates = firm + [loose[at] for at in kept]
    _hide_shapes_of_copies(steps, schedule)
    insert_gates(clone.ir.graph, gates, proven_lengths(clone.ir, env))
    _list_for_runtime(clone.ir)
    return Pinned(clone, peak_with(gates), len(gates), tuple(kept))


def _carried_env(
    model: OnnxModel, env: ShapeEnv, clone: OnnxModel, origins: dict[ir.Node, str]
) -> ShapeEnv:
    """The clone's shapes. A copy of a value that only a run could size is as large as the value."""
    originals = {node.name: node for node in model.ir.graph}
    told = {
        name_of(copy): env[value]
        for step, name in origins.items()
        for copy, value in zip(step.outputs, originals[name].outputs, strict=True)
        if value in env
    }
    inputs = {name_of(value): env[value] for value in model.ir.graph.inputs if value in env}
    return infer_shapes(clone.ir, inputs, told)


def _hide_shapes_of_copies(steps: list[ir.Node], schedule: Schedule) -> None:
    """onnxruntime would keep a dropped value's buffer for a copy known to have its shape."""
    done = set()
    for step, origin in zip(steps, schedule, strict=True):
        for value in step.outputs:
            if origin in done and not value.is_graph_output():
                value.shape = None
        done.add(origin)


def _list_for_runtime(model: ir.Model) -> None:
    """Random nodes stay listed in their order."""
    graph = model.graph
    last_draws = {later: earlier for earlier, later in pairwise(filter(randomness(model), graph))}

    def producers(node: ir.Node) -> Iterator[ir.Node]:
        needs = (last_draws.get(node), *(value.producer() for value in reads(node)))
        return (need for need in needs if need is not None)

    listing = depth_first(list(graph), producers)
    graph.remove(listing)
    graph.extend(listing)
