"""Chooses a listing, and as few gates as it can, to hold onnxruntime to a schedule's peak.

A gate between every two steps would force the schedule, but gates stand in the way of fusions. So
they are dropped, half at a time, while the simulated peak stays: about k log n walks to keep k of
n. A gate that keeps a recomputed node from being merged with its twin always stays.

In a deep model k grows with the layers, and so does each walk. Like gates therefore go together
first, and the walks spent on single gates are limited.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import onnx_ir as ir

from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule
from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.facts import Facts
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.operators import is_view, randomness, reads
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.graph.onnx.shapes import infer_facts
from lowtide.graph.onnx.sizes import is_dynamic
from lowtide.graph.onnx.structure import name_of
from lowtide.passes.pin.gates import GATE_TYPES, Gate, gated_graph, insert_gates
from lowtide.passes.pin.walk import as_runtime_sees, depth_first, peak_in, runtime_order
from lowtide.solvers.deadline import NEVER, Deadline

LEAST_OPSET = 7
"""Where Add began to broadcast."""

_SLACK = 0.02
"""The share of the peak that is not worth a gate."""

_MOST_WALKS = 128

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
    facts: Facts,
    schedule: Schedule,
    *,
    deadline: Deadline = NEVER,
    kept: Sequence[int] | None = None,
) -> Pinned:
    """A clone that onnxruntime runs as scheduled wherever that matters to the peak.

    `schedule` is one of `lower(model, facts)`. Past `deadline`, the gates that are left all stay.
    With an earlier result's `kept`, there is no search.
    """
    clone = apply_schedule(model, schedule)
    steps = list(clone.ir.graph)[len(clone.ir.graph) - len(schedule) :]
    facts = _carried_facts(model, facts, clone, dict(zip(steps, schedule, strict=True)))
    graph = runtime_graph(clone, facts)
    trusts_listing = not any(node.op_type in _RENUMBERED for node in steps)

    def peak_with(gates: list[Gate]) -> int:
        gated = gated_graph(graph, gates)
        backwards = runtime_order(gated)
        orders = [runtime_order(gated, backwards), *([] if trusts_listing else [backwards])]
        return max(peak_in(gated, order) for order in orders)

    twins = _twins(steps, schedule)
    possible = list(_possible_gates(clone, facts, steps))
    firm = [gate for gate in possible if gate.reader in twins]
    loose = [gate for gate in possible if gate.reader not in twins]
    if kept is None:
        allowed_bytes = (1 + _SLACK) * peak_with(possible)
        needed = set(
            _needed(loose, graph, lambda some: peak_with(firm + some) <= allowed_bytes, deadline)
        )
        kept = [at for at, gate in enumerate(loose) if gate in needed]
    gates = firm + [loose[at] for at in kept]
    insert_gates(clone.ir.graph, gates)
    _hide_shapes_of_copies(steps, schedule)
    _list_for_runtime(clone.ir)
    return Pinned(clone, peak_with(gates), len(gates), tuple(kept))


def runtime_graph(model: OnnxModel, facts: Facts) -> CostGraph:
    """The lowered graph, for simulating onnxruntime's walk."""
    return as_runtime_sees(lower(model, facts), {node.name or "" for node in _folded(model, facts)})


def _folded(model: OnnxModel, facts: Facts) -> set[ir.Node]:
    """With fixed shapes, what follows from sizes is computed once, while loading."""
    if is_dynamic(model):
        return set()
    known = {value for value, fact in facts.items() if fact.data is not None}
    return {node for node in model.ir.graph if known.issuperset(node.outputs)}


def _carried_facts(
    model: OnnxModel, facts: Facts, clone: OnnxModel, origins: dict[ir.Node, str]
) -> Facts:
    """The clone's facts. A copy of a value that only a run could size is as large as the value."""
    originals = {node.name: node for node in model.ir.graph}
    told = {
        name_of(copy): facts[value]
        for step, name in origins.items()
        for copy, value in zip(step.outputs, originals[name].outputs, strict=True)
        if value in facts
    }
    inputs = {name_of(value): facts[value] for value in model.ir.graph.inputs if value in facts}
    return infer_facts(clone.ir, inputs, told)


def _twins(steps: list[ir.Node], schedule: Schedule) -> set[str | None]:
    """The steps that repeat an earlier one on the same storage, which onnxruntime would merge."""
    storage: dict[ir.Value | None, ir.Value | None] = {}
    seen: set[tuple[str, tuple[ir.Value | None, ...]]] = set()
    twins = set()
    for step, origin in zip(steps, schedule, strict=True):
        if is_view(step):
            storage[step.outputs[0]] = storage.get(step.inputs[0], step.inputs[0])
            continue
        work = origin, tuple(storage.get(value, value) for value in reads(step))
        if work in seen:
            twins.add(step.name)
        seen.add(work)
    return twins


def _possible_gates(model: OnnxModel, facts: Facts, steps: list[ir.Node]) -> Iterator[Gate]:
    """One from each step to the next. Views take none: they are free, and get fused away."""
    constants, folded = constant_values(model.ir), _folded(model, facts)
    names = FreshNames(model.ir.graph)

    def passable(values: list[ir.Value]) -> list[ir.Value]:
        return [v for v in values if v in facts and facts[v].dtype in GATE_TYPES]

    def harm(step: ir.Node, value: ir.Value) -> tuple[bool, bool, bool]:
        """A gate hides a shape from a body, a weight from prepacking, a setting from folding."""
        return value not in step.inputs, value in constants, facts[value].data is not None

    awaited = None
    for step in steps:
        if is_view(step) or step in folded:
            continue
        inputs = reads(step)
        follows = awaited is None or any(v.producer() is awaited.producer() for v in inputs)
        if awaited is not None and not follows and (choices := passable(inputs)):
            held = min(choices, key=lambda value: harm(step, value))
            name = names.like(f"{step.name}.gate")
            yield Gate(name, step.name or "", name_of(held), name_of(awaited))
        awaited = next(iter(passable([v for v in step.outputs if v.name])), awaited)


def _needed(
    gates: list[Gate], graph: CostGraph, suffice: Callable[[list[Gate]], bool], deadline: Deadline
) -> list[Gate]:
    if 2 * len(gates) > _MOST_WALKS:
        gates = _fewest(_like_gates(gates, graph), suffice, deadline, math.inf)
    return _fewest([[gate] for gate in gates], suffice, deadline, _MOST_WALKS)


def _like_gates(gates: list[Gate], graph: CostGraph) -> list[list[Gate]]:
    """Those between the same operators, on values of the same forms."""
    ops = {node.name: node.op for node in graph.nodes}
    makers = {name: node.op for node in graph.nodes for name in node.outputs}
    kinds = defaultdict(list)
    for gate in gates:
        ends = ((makers.get(name), graph.forms.get(name)) for name in (gate.held, gate.awaited))
        kinds[ops.get(gate.reader), *ends].append(gate)
    return list(kinds.values())


def _fewest(
    units: list[list[Gate]], suffice: Callable[[list[Gate]], bool], deadline: Deadline, walks: float
) -> list[Gate]:
    """Large groups are tried first, so that a search that is cut short has dropped the most."""
    kept, doubted = [gate for unit in units for gate in unit], deque([units])
    while doubted and (walks := walks - 1) >= 0 and not deadline.has_passed:
        group = doubted.popleft()
        dropped = {gate for unit in group for gate in unit}
        if suffice(rest := [gate for gate in kept if gate not in dropped]):
            kept = rest
        elif half := len(group) // 2:
            doubted += group[:half], group[half:]
    return kept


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
