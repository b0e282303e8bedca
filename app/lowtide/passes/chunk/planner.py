"""Chooses a graph's loops under one policy.

A policy names the largest tensor that may exist whole. Larger ones are virtual: they exist only in
pieces, inside the loop of whichever materialized node needs them. Going back from the outputs, each
materialized node that reads a virtual one becomes the root of a region, along its cheapest axis.
Roots with equal fingerprints share their regions under every policy, and their choice under each.
"""

from collections.abc import Hashable, Mapping, Set
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import NamedTuple

import onnx_ir as ir

from lowtide.graph.fingerprint import Numbering
from lowtide.graph.onnx.traits import Trait, has_trait
from lowtide.passes.chunk.fingerprints import Cone, Cones
from lowtide.passes.chunk.plan import Loop, Policy, loop_cost, loop_for
from lowtide.passes.chunk.quantization import first_passes
from lowtide.passes.chunk.region import Region, grow, ways_of
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sliding_window import with_sliding_window
from lowtide.solvers.walks import reachable

_MOST_REPEATED_WORK = 3.0
"""A plan that does the graph's work more often than this is given up."""

_CHEAP = (
    *(Trait.ELEMENTWISE, Trait.BIASED_ACTIVATION, Trait.VIEW, Trait.DATA_MOVEMENT),
    *(Trait.REDUCTION, Trait.LAYER_NORM),
)

_STATIC_INPUT = {"Conv": 1, "ConvTranspose": 1, "FusedConv": 1, "GlobalLpPool": 0}
"""By operator, the input whose shape OpenVINO must know. It never knows a piece's."""

_SIZING_EFFORT = 3
_GROWING_EFFORT = 30
"""For each member of a region. See `PlanningMemo.effort`."""


class _Choice(NamedTuple):
    """A loop without its nodes, to share among equal regions. `widest` indexes the members."""

    kind: int
    step: int
    least_step: int
    widest: int


@dataclass
class PlanningMemo:
    """Memoizes planning by kind of cone, for all policies and all graphs of one search."""

    kinds: Numbering = field(default_factory=Numbering)
    regions: dict[int, tuple[Cone, dict[int, Region]]] = field(default_factory=dict)
    """As they grew in the first cone of the kind: one for each way to cut it, by its own kind."""
    choices: dict[Hashable, _Choice | None] = field(default_factory=dict)
    effort: int = 0
    """Measures the search without a clock. The unit is one node's visit in a walk over a graph."""


class _Site(NamedTuple):
    """A region on one root's own nodes, with the nodes that it reads and its work."""

    region: Region
    members: tuple[ir.Node, ...]
    sources: tuple[ir.Node, ...]
    work: float


def plan_loops(scope: Scope, policy: Policy, solved: PlanningMemo | None = None) -> list[Loop]:
    return Planner(scope, solved or PlanningMemo()).loops(policy)


class Planner:
    """Plans one graph under any number of policies."""

    def __init__(self, scope: Scope, solved: PlanningMemo) -> None:
        self._scope, self._solved = scope, solved
        self._virtual_nodes = cache(partial(virtual_nodes, scope))
        self._widest_behind = cache(partial(widest_behind, scope))
        self._blocks = _blocks(scope)
        self._cones_under: dict[frozenset[ir.Node], dict[ir.Node, Cone]] = {}
        self._sites: dict[Hashable, _Site] = {}
        self._widest_bytes = max(map(scope.footprint_bytes, scope.nodes), default=0)

    def loops(self, policy: Policy) -> list[Loop]:
        """The loops that the policy calls for, latest first."""
        if self._widest_bytes <= policy.chunk_bytes:
            return []
        virtual = self._virtual_nodes(policy.keep_bytes, policy.bridging)
        virtual -= self._blocks
        if not policy.repeats_products:
            virtual -= _products_before_ranges(self._scope, virtual)
        while (cover := self._cover(policy, virtual)) is not None:
            loops, kept_anyway = cover
            if not kept_anyway:
                return loops
            virtual -= kept_anyway
        return []

    def _cover(
        self, policy: Policy, virtual: frozenset[ir.Node]
    ) -> tuple[list[Loop], set[ir.Node]] | None:
        """The loops, and the nodes inside them whose outputs must exist whole all the same."""
        scope, widest_bytes = self._scope, self._widest_behind(virtual)
        self._solved.effort += len(scope.nodes)
        cones = self._cones_under.setdefault(virtual, {})
        kept = {node for value in scope.graph.outputs if (node := scope.producer(value))}
        loops, inside = [], set[ir.Node]()
        work_left = _MOST_REPEATED_WORK * sum(scope.work.values())
        for node in filter(kept.__contains__, reversed(scope.nodes)):
            choice = None
            if widest_bytes.get(node, 0) > policy.chunk_bytes:
                cone = cones.get(node) or cones.setdefault(node, self._cone(node, virtual))
                choice = self._choice(policy, node, cone)
            if choice is None:
                kept.update(scope.sources[node])
                continue
            site = self._site(node, cone, choice.kind, policy.slides)
            if (work_left := work_left - site.work) < 0:
                return None
            kept.update(site.sources)
            inside.update(site.members[:-1])
            widest = site.members[choice.widest]
            loops.append(Loop(site.region, choice.step, choice.least_step, widest, choice.kind))
        return loops, (kept & inside) - scope.inseparable

    @cached_property
    def cones(self) -> Cones:
        return Cones(self._scope, self._solved.kinds)

    def _cone(self, root: ir.Node, virtual: frozenset[ir.Node]) -> Cone:
        """The root's cone. For the first one of a kind, this also grows that kind's regions."""
        cone = self.cones.behind(root, virtual)
        if cone.kind not in self._solved.regions:
            grown = (grow(self._scope, root, way, virtual) for way in ways_of(self._scope, root))
            regions = {self.cones.kind_of(region): region for region in grown if region}
            self._solved.regions[cone.kind] = cone, regions
            self._solved.effort += _GROWING_EFFORT * _members_in(regions)
        return cone

    def _site(self, root: ir.Node, cone: Cone, kind: int, slides: bool) -> _Site:
        if (key := (root, kind, slides)) not in self._sites:
            scope, (first, regions) = self._scope, self._solved.regions[cone.kind]
            counterparts = dict(zip(first.nodes, cone.nodes, strict=True))
            region = regions[kind].onto(counterparts) if counterparts else regions[kind]
            if slides:
                region = with_sliding_window(scope, region) or region
                self._solved.effort += _SIZING_EFFORT * len(region.members)
            sources = tuple(filter(None, map(scope.producer, region.borders)))
            work = sum(map(scope.work.__getitem__, region.members))
            self._sites[key] = _Site(region, tuple(region.members), sources, work)
        return self._sites[key]

    def _choice(self, policy: Policy, root: ir.Node, cone: Cone) -> _Choice | None:
        _, grown = self._solved.regions[cone.kind]
        kinds = tuple(kind for kind in grown if not policy.is_portable or _is_portable(grown[kind]))
        key = (kinds, policy.keep_bytes, policy.chunk_bytes, policy.most_halo, policy.slides)
        if key not in self._solved.choices:
            regions = {kind: self._site(root, cone, kind, policy.slides).region for kind in kinds}
            self._solved.choices[key] = _cheapest(self._scope, policy, regions)
            self._solved.effort += _SIZING_EFFORT * _members_in(regions)
        return self._solved.choices[key]


def _is_portable(region: Region) -> bool:
    members = region.members.items()
    return not any(_STATIC_INPUT.get(node.op_type) in member.needs for node, member in members)


def _members_in(regions: Mapping[int, Region]) -> int:
    return sum(len(region.members) for region in regions.values())


def _cheapest(scope: Scope, policy: Policy, regions: Mapping[int, Region]) -> _Choice | None:
    loops = {kind: loop for kind, it in regions.items() if (loop := loop_for(scope, policy, it))}
    if not loops:
        return None
    kind = min(loops, key=lambda kind: loop_cost(scope, policy, loops[kind]))
    best = loops[kind]
    return _Choice(kind, best.step, best.least_step, list(best.region.members).index(best.widest))


def virtual_nodes(scope: Scope, keep_bytes: int, bridging: float) -> frozenset[ir.Node]:
    """Nodes with large outputs, their bridges, and nodes that a runtime fuses into their reader."""
    large = {node for node in scope.nodes if scope.output_bytes[node] > keep_bytes}
    virtual = _with_bridges(scope, large, bridging)
    for node in scope.nodes:
        follows = node not in virtual and not virtual.isdisjoint(scope.sources[node])
        if follows and _has_epilogue(scope, node):
            virtual.add(node)
    return frozenset(virtual.difference(value.producer() for value in scope.graph.outputs))


def widest_behind(scope: Scope, virtual: Set[ir.Node]) -> dict[ir.Node, int]:
    """For each node that could root a loop, the most bytes that the loop could cut into pieces."""
    behind: dict[ir.Node, int] = {}
    for node in scope.nodes:
        widest_bytes = scope.scratch_bytes[node]
        for source in scope.sources[node]:
            if source in virtual or source in scope.shape_arithmetic:
                widest_bytes = max(widest_bytes, behind[source], scope.output_bytes[source])
        behind[node] = widest_bytes
    return {
        node: widest_bytes
        for node, widest_bytes in behind.items()
        if 0 < scope.output_bytes[node] < widest_bytes
        and node not in scope.inseparable
        and (scope.scratch_bytes[node] or not virtual.isdisjoint(scope.sources[node]))
    }


def _with_bridges(scope: Scope, large: Set[ir.Node], bridging: float) -> set[ir.Node]:
    """Adds the nodes between a large node and its post-dominator, if `Policy.bridging` allows."""
    virtual = {*large, *scope.inseparable}
    work_before = [0.0, *accumulate(scope.work[node] for node in scope.nodes)]
    recompute_work: dict[ir.Node, float] = {}
    bridged_to = 0
    for position, node in enumerate(scope.nodes):
        behind = [recompute_work[each] for each in scope.sources[node] if each in recompute_work]
        if position < bridged_to and behind and node not in scope.shape_arithmetic:
            virtual.add(node)
        if node in virtual:
            recompute_work[node] = scope.work[node] + max(behind, default=0.0)
        if node in large and (join := scope.post_dominator[node]) < len(scope.nodes):
            between = work_before[join] - work_before[position + 1]
            if between <= bridging * recompute_work[node]:
                bridged_to = max(bridged_to, join)
    return virtual


def _blocks(scope: Scope) -> set[ir.Node]:
    """The nodes that make the blocks of a quantization, which are pieces already."""

    def sources(node: ir.Node) -> tuple[ir.Node, ...]:
        is_start = node.op_type in ("DynamicQuantizeLinear", "MatMulInteger")
        return () if is_start else scope.sources[node]

    return set(reachable(first_passes(scope.nodes, in_blocks=True), sources)) - scope.inseparable


def _products_before_ranges(scope: Scope, virtual: Set[ir.Node]) -> set[ir.Node]:
    """The last costly nodes on the way to each dynamic quantization's first pass."""

    def cheap_sources(node: ir.Node) -> list[ir.Node]:
        return [] if is_costly(node) else [each for each in scope.sources[node] if each in virtual]

    def is_costly(node: ir.Node) -> bool:
        ends_unit = not scope.units.on_integers.isdisjoint(scope.sources[node])
        return ends_unit or not any(has_trait(node, trait) for trait in _CHEAP)

    behind = reachable(first_passes(scope.nodes), cheap_sources)
    return set(filter(is_costly, behind)) - scope.inseparable


def _has_epilogue(scope: Scope, node: ir.Node) -> bool:
    """Whether only a bias or an activation reads it, which a runtime would fuse into it."""
    readers = list(scope.data_readers(node))
    if (
        len(readers) != 1
        or readers[0].op_type not in Trait.ELEMENTWISE.op_types
        or not scope.output_bytes[node]
    ):
        return False
    return all(v.producer() is node or scope.sizes.is_constant(v) for v in scope.reads[readers[0]])
