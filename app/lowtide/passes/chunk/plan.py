"""Which loops a graph gets under one policy.

A policy names the largest tensor that may exist whole. Larger ones are hidden: they exist only in
pieces, inside the loop of whichever kept node needs them. Going back from the outputs, each kept
node that reads a hidden one becomes the root of a region, along its cheapest axis.
"""

import math
from bisect import bisect_left
from collections.abc import Set
from dataclasses import dataclass
from itertools import accumulate

import onnx_ir as ir

from lowtide.graph.onnx.operators import ELEMENTWISE
from lowtide.graph.onnx.work import FLOPS_PER_BYTE
from lowtide.passes.chunk.cost import DISPATCH_WORK
from lowtide.passes.chunk.dataflow import Dataflow
from lowtide.passes.chunk.region import Region, grow
from lowtide.passes.chunk.rules import folds_of
from lowtide.passes.chunk.rules.folds import Fold

_MOST_REPEATED_WORK = 3.0
"""A plan that does the graph's work more often than this is given up."""

_PADDABLE = frozenset(
    ir.DataType[name]
    for name in ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8", "INT32", "INT64", "BOOL")
)


@dataclass(frozen=True)
class Policy:
    keep_bytes: int
    """The largest tensor that is kept whole."""
    chunk_bytes: int
    """The largest piece that a loop should make."""
    bridging: float = 2.0
    """A hidden value with distant readers can be made again for each, or one loop can span them
    all. The loop spans them if the work between is at most this times the work of making it."""
    most_halo: float = 0.3
    """Chunks stop shrinking when their halos add this share to a region's work."""


@dataclass(frozen=True)
class Loop:
    region: Region
    step: int
    """Rows of the root for each trip, at the sample's sizes."""
    least_step: int
    widest: ir.Node
    """The member with the largest piece, which `step` was chosen for."""

    @property
    def trips(self) -> int:
        return -(-self.region.extent.size // self.step)

    @property
    def is_even(self) -> bool:
        """Every trip has `step` rows, at any input."""
        return self.region.extent.fixed and self.region.extent.size % self.step == 0


def plan_loops(flow: Dataflow, policy: Policy) -> list[Loop]:
    """Latest first."""
    hidden = _hidden(flow, policy)
    while (cover := _cover(flow, policy, hidden)) is not None:
        loops, kept = cover
        inside = {
            node for loop in loops for node in loop.region.members if node != loop.region.root
        }
        if not (kept_anyway := kept & inside):
            return loops
        hidden -= kept_anyway
    return []


def _hidden(flow: Dataflow, policy: Policy) -> set[ir.Node]:
    large = [node for node in flow.nodes if flow.output_bytes[node] > policy.keep_bytes]
    hidden = set(large)
    work_before = [0.0, *accumulate(flow.work[node] for node in flow.nodes)]
    remaking: dict[ir.Node | None, float] = {}
    bridged_to = 0
    for position, node in enumerate(flow.nodes):
        sources = [remaking[p] for value in flow.reads[node] if (p := value.producer()) in remaking]
        if position < bridged_to and sources and node not in flow.measures:
            hidden.add(node)
        if node in hidden:
            remaking[node] = flow.work[node] + max(sources, default=0.0)
            meeting = flow.meeting_point[node]
            between = work_before[meeting] - work_before[position + 1]
            if flow.output_bytes[node] > policy.keep_bytes and meeting < len(flow.nodes):
                spans = between <= policy.bridging * remaking[node]
                bridged_to = max(bridged_to, meeting if spans else 0)
    for node in flow.nodes:
        fused = _has_epilogue(flow, node) and any(v.producer() in hidden for v in flow.reads[node])
        if fused:
            hidden.add(node)
    return hidden.difference(value.producer() for value in flow.graph.outputs)


def _has_epilogue(flow: Dataflow, node: ir.Node) -> bool:
    """Whether only a bias or an activation reads it, which a runtime would fuse into it."""
    readers = list(flow.data_readers(node))
    if len(readers) != 1 or readers[0].op_type not in ELEMENTWISE or not flow.output_bytes[node]:
        return False
    return all(v.producer() is node or flow.sizes.is_constant(v) for v in flow.reads[readers[0]])


def _cover(
    flow: Dataflow, policy: Policy, hidden: Set[ir.Node]
) -> tuple[list[Loop], set[ir.Node]] | None:
    """The loops, and the nodes whose outputs exist whole."""
    kept = {node for value in flow.graph.outputs if (node := flow.producer(value))}
    loops = []
    work_left = _MOST_REPEATED_WORK * sum(flow.work.values())
    twins = _twins(flow, hidden)
    choices: dict[int, list[int]] = {}
    for node in reversed(flow.nodes):
        if node not in kept:
            continue
        loop = None
        if ways := _ways(flow, hidden, node):
            tried = choices.get(twins[node], range(len(ways)))
            way, loop = _best_loop(flow, policy, hidden, node, {way: ways[way] for way in tried})
            choices[twins[node]] = [way] if loop else []
        needed = loop.region.borders if loop else flow.reads[node]
        kept.update(producer for value in needed if (producer := flow.producer(value)))
        if loop:
            loops.append(loop)
            if (work_left := work_left - sum(map(flow.work.__getitem__, loop.region.members))) < 0:
                return None
    return loops, kept


def _twins(flow: Dataflow, hidden: Set[ir.Node]) -> dict[ir.Node, int]:
    """Equal numbers for nodes with like hidden ancestors: a repeated layer is solved once."""
    kinds: dict[object, int] = {}
    twins: dict[ir.Node, int] = {}
    for node in flow.nodes:
        sources = (value.producer() for value in flow.reads[node])
        past = tuple(twins[source] if source and source in hidden else None for source in sources)
        twins[node] = kinds.setdefault((flow.likeness[node], past), len(kinds))
    return twins


def _ways(flow: Dataflow, hidden: Set[ir.Node], root: ir.Node) -> list[int | Fold]:
    """The axes that a loop could run along, if there is anything for one to hide."""
    reads_hidden = any(value.producer() in hidden for value in flow.reads[root])
    if not flow.output_bytes[root] or not (reads_hidden or flow.scratch_bytes[root]):
        return []
    if (tensor := flow.sizes.get(root.outputs[0])) is None:
        return []
    axes = (axis for axis, extent in enumerate(tensor.shape) if extent.size > 1)
    return [*axes, *folds_of(flow.op(root))]


def _best_loop(
    flow: Dataflow, policy: Policy, hidden: Set[ir.Node], root: ir.Node, ways: dict[int, int | Fold]
) -> tuple[int, Loop | None]:
    regions = {way: grow(flow, root, along, hidden) for way, along in ways.items()}
    sized = ((way, _sized(flow, policy, region)) for way, region in regions.items() if region)
    loops = {way: loop for way, loop in sized if loop}
    best = min(loops, key=lambda way: _price(flow, policy, loops[way]), default=0)
    return best, loops.get(best)


def _sized(flow: Dataflow, policy: Policy, region: Region) -> Loop | None:
    """The longest step that keeps pieces within the policy. None if a loop would gain nothing."""
    sizes = {node: flow.footprint_bytes(node) for node in region.members}
    sizes[region.root] = flow.scratch_bytes[region.root]
    widest = max(sizes, key=sizes.__getitem__)
    rows, granule = region.extent.size, region.granule
    if sizes[widest] <= max(policy.chunk_bytes, flow.output_bytes[region.root]) or rows <= granule:
        return None
    steps = range(granule, rows, granule)

    wide = {node: size for node, size in sizes.items() if size > policy.chunk_bytes}

    def too_wide(step: int) -> bool:
        pieces = (size * _share(region, node, step) for node, size in wide.items())
        return max(pieces) > policy.chunk_bytes

    def worthwhile(step: int) -> bool:
        return _halo_work(flow, region, step) <= policy.most_halo * work

    work = sum(flow.work[node] for node in region.members)
    least = min(bisect_left(steps, True, key=worthwhile), len(steps) - 1)
    longest = steps[max(least, bisect_left(steps, True, key=too_wide) - 1)]
    loop = Loop(region, _balanced(region, longest), steps[least], widest)
    dtypes = {flow.sizes[value].dtype for value in region.root.outputs if flow.sizes.get(value)}
    return loop if loop.is_even or region.fold or dtypes <= _PADDABLE else None


def _balanced(region: Region, longest: int) -> int:
    """A step that divides the axis if one is near, else the shortest with as many trips."""
    rows, granule = region.extent.size, region.granule
    shortest = math.ceil(rows / math.ceil(rows / longest) / granule) * granule
    near = range(shortest, shortest * 3 // 4, -granule) if region.extent.fixed else ()
    return next((step for step in near if rows % step == 0), shortest)


def _share(region: Region, node: ir.Node, step: int) -> float:
    """How much of a member one trip makes."""
    member = region.members[node]
    return min(1.0, member.span.rows(step) / max(member.rows, 1))


def _halo_work(flow: Dataflow, region: Region, step: int) -> float:
    """What the trips compute twice."""
    trips = region.extent.size / step
    halos = (node for node, member in region.members.items() if not member.span.proportional)
    return sum(flow.work[node] * (trips * _share(region, node, step) - 1) for node in halos)


def _price(flow: Dataflow, policy: Policy, loop: Loop) -> tuple[int, float]:
    """First the largest value that the axis forces to be whole, then the work that it adds."""
    region = loop.region
    made = (flow.sizes.activation_bytes(value) for value in region.borders if flow.producer(value))
    reread_bytes = copied_bytes = 0
    for value, slices in region.borders.items():
        size = tensor.nbytes if (tensor := flow.sizes.get(value)) else 0
        reread_bytes += 0 if slices else size
        copied_bytes += 2 * size * len(slices)
    if region.fold:
        reread_bytes += 2 * flow.output_bytes[region.root]
    each_trip = DISPATCH_WORK * len(region.members) + FLOPS_PER_BYTE * reread_bytes
    added = _halo_work(flow, region, loop.step) + loop.trips * each_trip
    stacked = region.fold and region.fold.combine != "carry"
    partials_bytes = loop.trips * flow.output_bytes[region.root] if stacked else 0
    return max([policy.keep_bytes, partials_bytes, *made]), added + FLOPS_PER_BYTE * copied_bytes
