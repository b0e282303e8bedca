"""Writes a schedule into a model, so that stock onnxruntime keeps to the schedule's peak.

onnxruntime walks depth first from the nodes that nobody reads, and of a node's producers it takes
the one listed last first. So the file's order only settles ties, and settles them backwards.

The nodes are listed so that this walk follows the schedule as far as it can. A control dependency
between every two steps would force the rest, but would also prevent fusions. So only those stay
that the peak needs, and those that keep a recomputed node from being merged with its original.

Precondition: opset `LEAST_OPSET` or later.
Postcondition: the same interface and function, with random nodes still listed in their order.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

import onnx_ir as ir

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted
from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph, Node
from lowtide.graph.lifetimes import Schedule, buffers_of, floor, listed
from lowtide.graph.onnx.conversion import opset_of
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.operators import constant_values, is_view, randomness, reads
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.sizes import is_dynamic
from lowtide.graph.onnx.structure import FreshNames, name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.passes.base import Applied, Constraints, Pass, Proposal
from lowtide.passes.control_deps import (
    CONTROL_DEP_TYPES,
    ControlDep,
    insert_control_deps,
    needed_for_inference,
    proven_lengths,
    with_control_deps,
)
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.solvers.effort import NEVER, Deadline
from lowtide.solvers.walks import post_order

LEAST_OPSET = 7
"""Where Add began to broadcast."""

_SLACK = 0.02
"""The share of the peak that is not worth a control dependency."""

_RENUMBERED = frozenset({"AveragePool", "Conv", "Gemm", "MatMul", "MatMulInteger", "MaxPool"})
"""onnxruntime replaces these with fused nodes and lists those last, which undoes a listing."""

_MOST_WALKS = 128

_WORTHWHILE = 0.9
"""Of the peak in onnxruntime's own order."""


@dataclass(frozen=True)
class Pinning:
    kept: tuple[int, ...]
    """The indices of the optional control dependencies that stay."""


class Pin(Pass[OnnxProgram, Pinning]):
    name = "pin"
    parameters = Pinning

    def propose(
        self, program: OnnxProgram, constraints: Constraints
    ) -> Iterator[Proposal[Pinning]]:
        most_bytes = _WORTHWHILE * program.sized.analysis(_own_order)[1]
        if program.order and program.peak_bytes < most_bytes:
            deadline = constraints.effort.deadline
            pinned = pin(program.model, program.sized.env, program.order, deadline=deadline)
            if pinned.peak_bytes < most_bytes:
                yield Proposal(Pinning(pinned.kept))

    def apply(self, program: OnnxProgram, parameters: Pinning) -> Applied[OnnxProgram]:
        pinned = pin(program.model, program.sized.env, program.schedule, kept=parameters.kept)
        saved_bytes = program.sized.analysis(_own_order)[1] - pinned.peak_bytes
        links = counted(pinned.control_deps, "extra link")
        return Applied(
            program.rewritten(pinned.model),
            f"Held onnxruntime to the schedule with {links} between nodes, for a planned peak "
            f"{format_bytes(saved_bytes)} below that of its own order.",
        )


def pin_obstacle(program: OnnxProgram) -> str | None:
    """Why no schedule is worth looking for."""
    if opset_of(program.model) < LEAST_OPSET:
        return f"onnxruntime can be held to a schedule only from opset {LEAST_OPSET} on."
    floor_bytes, own_bytes = program.sized.analysis(_own_order)
    if floor_bytes >= _WORTHWHILE * own_bytes:
        return "In onnxruntime's own order, the peak is close to what one node needs by itself."
    return None


def _own_order(sized: SizedModel) -> tuple[int, int]:
    """The floor of the graph as onnxruntime sees it, and the peak in the order that it takes."""
    graph = runtime_graph(sized.model, sized.env)
    return floor(graph)[0], peak_in(graph, runtime_order(graph))


@dataclass(frozen=True)
class Pinned:
    model: OnnxModel
    peak_bytes: int
    """Planned, in the order that onnxruntime is expected to take."""
    control_deps: int
    kept: tuple[int, ...]
    """The indices of the optional control dependencies that stayed."""


def pin(
    model: OnnxModel,
    env: ShapeEnv,
    schedule: Schedule,
    *,
    deadline: Deadline = NEVER,
    kept: Sequence[int] | None = None,
) -> Pinned:
    """A clone that onnxruntime runs as scheduled wherever that matters to the peak.

    `schedule` is one of `lower(model, env)`. Past `deadline`, no more control dependencies are
    dropped. With an earlier result's `kept`, there is no search.
    """
    clone = apply_schedule(model, schedule)
    steps = list(clone.ir.graph)[len(clone.ir.graph) - len(schedule) :]
    env = _carried_env(model, env, clone, dict(zip(steps, schedule, strict=True)))
    graph = runtime_graph(clone, env)
    trusts_listing = not any(node.op_type in _RENUMBERED for node in steps)

    def peak_with(deps: list[ControlDep]) -> int:
        ordered = with_control_deps(graph, deps)
        backwards = runtime_order(ordered)
        orders = [runtime_order(ordered, backwards), *([] if trusts_listing else [backwards])]
        return max(peak_in(ordered, order) for order in orders)

    duplicates = _duplicate_steps(steps, schedule)
    lengths = proven_lengths(clone.ir, env)
    exempt = {node.name for node in needed_for_inference(clone.ir, lengths)}
    possible = [dep for dep in _possible_deps(clone, env, steps) if dep.reader not in exempt]
    required = [dep for dep in possible if dep.reader in duplicates]
    optional = [dep for dep in possible if dep.reader not in duplicates]
    if kept is None:
        allowed_bytes = (1 + _SLACK) * peak_with(possible)

        def suffice(some: list[ControlDep]) -> bool:
            return peak_with(required + some) <= allowed_bytes

        needed = set(_needed_deps(optional, graph, suffice, deadline))
        kept = [at for at, dep in enumerate(optional) if dep in needed]
    deps = required + [optional[at] for at in kept]
    _hide_shapes_of_copies(steps, schedule)
    insert_control_deps(clone.ir.graph, deps, lengths)
    _list_for_runtime(clone.ir)
    return Pinned(clone, peak_with(deps), len(deps), tuple(kept))


def _carried_env(
    model: OnnxModel, env: ShapeEnv, clone: OnnxModel, origins: dict[ir.Node, str]
) -> ShapeEnv:
    """The clone's shapes. A recomputed value inherits a size that only a run could tell."""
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


def _duplicate_steps(steps: list[ir.Node], schedule: Schedule) -> set[str | None]:
    """The steps that repeat an earlier one on the same storage, which onnxruntime would merge."""
    storage: dict[ir.Value | None, ir.Value | None] = {}
    seen: set[tuple[str, tuple[ir.Value | None, ...]]] = set()
    duplicates = set()
    for step, origin in zip(steps, schedule, strict=True):
        if is_view(step):
            storage[step.outputs[0]] = storage.get(step.inputs[0], step.inputs[0])
            continue
        work = origin, tuple(storage.get(value, value) for value in reads(step))
        if work in seen:
            duplicates.add(step.name)
        seen.add(work)
    return duplicates


def _possible_deps(model: OnnxModel, env: ShapeEnv, steps: list[ir.Node]) -> Iterator[ControlDep]:
    """One from each step to the next, except for views, which are free and get fused away."""
    constants, folded = constant_values(model.ir), folded_nodes(model, env)
    names = FreshNames(model.ir.graph)

    def passable(values: list[ir.Value]) -> list[ir.Value]:
        return [v for v in values if v in env and env[v].dtype in CONTROL_DEP_TYPES]

    def harm(step: ir.Node, value: ir.Value) -> tuple[bool, bool, bool]:
        """Delaying hides a shape from a body, a weight from prepacking, a setting from folding."""
        return value not in step.inputs, value in constants, env[value].data is not None

    awaited = None
    for step in steps:
        if is_view(step) or step in folded:
            continue
        inputs = reads(step)
        follows = awaited is None or any(v.producer() is awaited.producer() for v in inputs)
        if awaited is not None and not follows and (choices := passable(inputs)):
            held = min(choices, key=lambda value: harm(step, value))
            name = names.like(f"{step.name}.gate")
            yield ControlDep(name, step.name or "", name_of(held), name_of(awaited))
        awaited = next(iter(passable([v for v in step.outputs if v.name])), awaited)


def _needed_deps(
    deps: list[ControlDep],
    graph: CostGraph,
    suffice: Callable[[list[ControlDep]], bool],
    deadline: Deadline,
) -> list[ControlDep]:
    """Drops dependencies half at a time while `suffice` says that the rest keep the peak.

    Keeping k of n takes about k log n simulated walks. In a deep model k grows with the layers, and
    so does each walk. So similar dependencies are first dropped together, and the walks spent on
    single ones are limited.
    """
    if 2 * len(deps) > _MOST_WALKS:
        deps = _minimize(_similar_deps(deps, graph), suffice, deadline, math.inf)
    return _minimize([[dep] for dep in deps], suffice, deadline, _MOST_WALKS)


def _similar_deps(deps: list[ControlDep], graph: CostGraph) -> list[list[ControlDep]]:
    """Groups those between the same operators, on values of the same types and shapes."""
    ops = {node.name: node.op for node in graph.nodes}
    makers = {name: node.op for node in graph.nodes for name in node.outputs}
    kinds = defaultdict(list)
    for dep in deps:
        ends = ((makers.get(name), graph.forms.get(name)) for name in (dep.held, dep.awaited))
        kinds[ops.get(dep.reader), *ends].append(dep)
    return list(kinds.values())


def _minimize(
    units: list[list[ControlDep]],
    suffice: Callable[[list[ControlDep]], bool],
    deadline: Deadline,
    walks: float,
) -> list[ControlDep]:
    """Large groups are tried first, so that a search that is cut short has dropped the most."""
    kept, untested = [dep for unit in units for dep in unit], deque([units])
    while untested and (walks := walks - 1) >= 0 and not deadline.has_passed:
        group = untested.popleft()
        dropped = {dep for unit in group for dep in unit}
        if suffice(rest := [dep for dep in kept if dep not in dropped]):
            kept = rest
        elif half := len(group) // 2:
            untested += group[:half], group[half:]
    return kept


Step = TypeVar("Step", bound=Hashable)


def depth_first(listing: Sequence[Step], producers: Callable[[Step], Iterable[Step]]) -> list[Step]:
    """The order in which onnxruntime runs nodes that are listed so. It is a valid listing too.

    On a tree this is its own inverse, so the walk of a schedule is the listing that yields it.
    """
    place = {step: at for at, step in enumerate(listing)}
    needs = {
        step: sorted(set(producers(step)), key=place.__getitem__, reverse=True) for step in listing
    }
    needed = {producer for each in needs.values() for producer in each}
    unread = [step for step in reversed(listing) if step not in needed]
    return list(post_order(unread, needs.__getitem__))


def runtime_order(graph: CostGraph, listing: Schedule | None = None) -> Schedule:
    """The order for the graph's own listing, unless another is given."""
    return tuple(depth_first(listing or listed(graph), _producers(graph).__getitem__))


def peak_in(graph: CostGraph, schedule: Schedule) -> int:
    return peak_bytes(buffers_of(graph, schedule))


def runtime_graph(model: OnnxModel, env: ShapeEnv) -> CostGraph:
    """The lowered graph as onnxruntime sees it.

    Only data orders its nodes, and those that it folds while loading keep nothing live.
    """
    graph, folded = lower(model, env), {node.name for node in folded_nodes(model, env)}

    def as_seen(node: Node) -> Node:
        is_view = any(graph.values[name].alias_of for name in node.outputs)
        inputs = () if node.name in folded and not is_view else node.inputs
        return replace(node, inputs=inputs, after=())

    return replace(graph, nodes=tuple(map(as_seen, graph.nodes)))


def folded_nodes(model: OnnxModel, env: ShapeEnv) -> set[ir.Node]:
    """The nodes that onnxruntime computes while loading, because fixed shapes decide them."""
    if is_dynamic(model):
        return set()
    known = {value for value, info in env.items() if info.data is not None}
    return {node for node in model.ir.graph if known.issuperset(node.outputs)}


def _producers(graph: CostGraph) -> Mapping[str, list[str]]:
    maker = {name: node.name for node in graph.nodes for name in node.outputs}
    return {node.name: [maker[n] for n in node.inputs if n in maker] for node in graph.nodes}
