"""Searches the policies for rewrites that trade peak memory against work.

This is a Pareto local search. It starts with one policy for each size class of the model's tensors,
and goes on to the neighbours of those that came closest to the frontier. It ends when it has spent
a counted effort, so a busy machine finds the same candidates as an idle one.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial

from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import is_view
from lowtide.graph.onnx.structure import bodies
from lowtide.passes.chunk.cost import Estimate, estimate
from lowtide.passes.chunk.estimator import Estimator
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.planner import PlanningMemo
from lowtide.passes.chunk.prepare import prepared
from lowtide.passes.chunk.quantization import first_passes
from lowtide.passes.chunk.rewrite import Rewrite, rewrite
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.onnx_program import LoopSummary
from lowtide.solvers.effort import Deadline
from lowtide.solvers.tiling import NEGLIGIBLE_SHARE, size_classes

_MOST_EFFORT = 1_000_000
"""About two seconds. A search that has found nothing yet may spend `_PATIENCE` times as much."""
_PATIENCE = 4

_GRACE_SECONDS = 2.0
"""Past the deadline, for a search that has found nothing yet."""

_REWRITING_EFFORT = 60
"""For each node of a model that is cloned and costed as a whole. See `PlanningMemo.effort`."""

_MOST_OVERHEAD = 1.0
"""From a policy with more overhead, the search goes on to tighter ones only if they are wanted."""

_BUDGET_SHARE = 0.5
"""A peak below this share of the budget is low enough, whatever the runtime holds on top."""

_SLIDING_OVERHEAD = 0.2
"""Sliding windows have copies to make, so they are tried only on policies with more overhead."""

_SLOWDOWN_WEIGHT = 0.25
"""How much the search prefers the fast end of the frontier."""
_HALO_HANDICAPS = {0.1: 1.05, 1.0: 1.25}

_SIZE_CLASSES = 8
_CLASS_RATIO = 1.2


@dataclass(frozen=True)
class Chunking:
    policy: Policy
    is_prepared: bool
    in_blocks: bool = False
    """It is prepared with its dynamic quantizations in blocks of columns."""


@dataclass(frozen=True)
class _Proposal:
    policy: Policy
    cost: Estimate
    loops: tuple[LoopSummary, ...]


class _Variant:
    """The model as it was given, or as it was prepared. Each has its own policies."""

    def __init__(
        self,
        model: OnnxModel,
        sizes: Sizes,
        solved: PlanningMemo,
        is_prepared: bool,
        in_blocks: bool = False,
    ) -> None:
        self.chunking = partial(Chunking, is_prepared=is_prepared, in_blocks=in_blocks)
        self._model, self._scope, self._solved = model, Scope.of(model, sizes), solved
        self._estimator = Estimator(model, self._scope, solved)
        has_ranks = all(tensor.has_proven_rank for tensor in sizes.tensors.values())
        self._is_flat = has_ranks and not any(map(bodies, self._scope.nodes))
        self._proposals: dict[Hashable, _Proposal] = {}
        self._classes = _size_classes(self._scope)

    @cached_property
    def baseline(self) -> Estimate:
        return self._estimator.costs.total()

    def seeds(self, *, is_portable: bool = False) -> list[Policy]:
        """One policy for each size class, and a second where quantizations have a first pass."""
        sizes = filter(None, self._classes[1:])
        policies = [Policy(size, size, is_portable=is_portable) for size in sizes]
        if first_passes(self._scope.nodes):
            policies += [replace(each, repeats_products=True) for each in policies]
        return policies

    def one_example(self, *, is_portable: bool = False) -> list[Policy]:
        """For a dynamic batch: nothing large is kept, and a piece is one example's.

        Where examples are independent, that is one loop around the whole model, outside which
        nothing grows with the batch but the inputs and the outputs.
        """
        tensors = filter(None, map(self._scope.sizes.get, self._scope.graph.inputs))
        batches = (tensor.shape[0] for tensor in tensors if tensor.shape)
        examples = next((batch.size for batch in batches if batch.varies), 0)
        keep_bytes = min(self._classes[-1], int(NEGLIGIBLE_SHARE * self._classes[0]))
        if examples < 2 or not keep_bytes:
            return []
        return [Policy(keep_bytes, -(-self._classes[0] // examples), is_portable=is_portable)]

    def neighbours(self, policy: Policy, overhead: float, *, tightens: bool) -> Iterator[Policy]:
        """Each differs in one setting. `overhead` is the policy's own."""
        keep, chunk = policy.keep_bytes, policy.chunk_bytes
        virtual_bytes = min(size for size in self._classes if size > keep)
        if 2 * chunk < (self._classes[0] if chunk <= 2 * keep else virtual_bytes):
            yield replace(policy, chunk_bytes=2 * chunk)
        if overhead > _SLIDING_OVERHEAD and not policy.is_portable:
            yield replace(policy, slides=True)
        yield replace(policy, most_halo=0.1)
        if tightens:
            if chunk > max(keep // (12 if policy.slides else 3), 1):
                yield replace(policy, chunk_bytes=chunk // 2)
            yield replace(policy, bridging=math.inf)
            yield replace(policy, most_halo=1.0)

    def proposal(self, policy: Policy) -> _Proposal:
        """Policies that lead to the same loops share one proposal."""
        loops = self._loops(policy)
        key = (tuple(map(_identity, loops)), _nesting(loops, policy) if self._is_flat else policy)
        if key not in self._proposals:
            if self._is_flat:
                costs, outline = self._estimator.estimate(policy, loops)
                self._proposals[key] = _Proposal(policy, costs.total(), outline)
            else:  # Only writing finds the loops in the model's own bodies, and those with an If.
                written = self.rewrite(policy)
                cost = estimate(written.model, written.sizes)
                self._proposals[key] = _Proposal(policy, cost, written.loops)
                self._solved.effort += _REWRITING_EFFORT * cost.nodes
        return self._proposals[key]

    def rewrite(self, policy: Policy) -> Rewrite:
        return rewrite(self._model, self._scope, policy, self._loops(policy), self._solved)

    def _loops(self, policy: Policy) -> list[Loop]:
        loops = self._estimator.planner.loops(policy)
        most_bytes = self.baseline.inner_bytes
        is_useless = any(_captured_bytes(self._scope, loop) > most_bytes for loop in loops)
        return [] if is_useless else loops


class Chunker:
    """Searches one model's policies, and rewrites it by any of them."""

    def __init__(self, model: OnnxModel, sizes: Sizes) -> None:
        self._model, self._sizes, self._solved = model, sizes, PlanningMemo()
        self._plain = _Variant(model, sizes, self._solved, is_prepared=False)

    @property
    def baseline(self) -> Estimate:
        return self._plain.baseline

    def search(
        self,
        deadline: Deadline,
        max_overhead: float = 0.0,
        budget_bytes: int | None = None,
        *,
        is_portable: bool = False,
    ) -> dict[Chunking, Estimate]:
        """Those with a lower peak than the model's own, the lowest first."""
        own, found = self.baseline, dict[Estimate, Chunking]()

        def tightens(cost: Estimate) -> bool:
            is_wanted = cost.peak_bytes > _BUDGET_SHARE * (budget_bytes or 0)
            return (
                cost.work <= (1 + max(_MOST_OVERHEAD, max_overhead if is_wanted else 0)) * own.work
            )

        variants = [*filter(None, (self._plain, self._in_blocks, self._prepared))]
        most_effort = _MOST_EFFORT * (2 if self._in_blocks else 1)
        for variant, each in _search(variants, own, tightens, is_portable):
            cost = replace(each.cost, loops=len(each.loops))
            if each.loops and (
                cost.peak_bytes < own.peak_bytes or cost.inner_bytes < own.inner_bytes
            ):
                found.setdefault(cost, variant.chunking(each.policy))
            is_spent = self._solved.effort > most_effort * (1 if found else _PATIENCE)
            if is_spent or deadline.moved(0 if found else _GRACE_SECONDS).has_passed:
                break
        return {
            found[cost]: cost for cost in sorted(found, key=lambda it: (it.peak_bytes, it.work))
        }

    def rewrite(self, chunking: Chunking) -> Rewrite:
        variant = self._in_blocks if chunking.in_blocks else chunking.is_prepared and self._prepared
        return (variant or self._plain).rewrite(chunking.policy)

    @cached_property
    def _in_blocks(self) -> _Variant | None:
        form = prepared(self._model, self._sizes, in_blocks=True)
        return form and _Variant(*form, self._solved, is_prepared=True, in_blocks=True)

    @cached_property
    def _prepared(self) -> _Variant | None:
        form = prepared(self._model, self._sizes)
        return form and _Variant(*form, self._solved, is_prepared=True)


def _search(
    variants: list[_Variant],
    baseline: Estimate,
    tightens: Callable[[Estimate], bool],
    is_portable: bool,
) -> Iterator[tuple[_Variant, _Proposal]]:
    """Tries policies, the likeliest to improve the frontier first."""
    tried: dict[tuple[_Variant, Policy], Estimate] = {}

    def untried_neighbours() -> Iterator[tuple[float, _Variant, Policy]]:
        costs = {baseline, *tried.values()}
        for (variant, policy), cost in tried.items():
            slowdown = max(cost.work / baseline.work, 1)
            distance = _distance_to_frontier(cost, costs) * slowdown**_SLOWDOWN_WEIGHT
            for neighbour in variant.neighbours(policy, slowdown - 1, tightens=tightens(cost)):
                if (variant, neighbour) not in tried:
                    yield distance * _handicap(neighbour), variant, neighbour

    def policies() -> Iterator[tuple[_Variant, Policy]]:
        for variant in variants:
            yield from ((variant, each) for each in variant.one_example(is_portable=is_portable))
        seeds = [(it, policy) for it in variants for policy in it.seeds(is_portable=is_portable)]
        too_slow: set[tuple[_Variant, bool]] = set()
        for variant, policy in sorted(seeds, key=lambda seed: -seed[1].keep_bytes):
            if (family := (variant, policy.repeats_products)) not in too_slow:
                yield variant, policy
                if not tightens(tried[variant, policy]):
                    too_slow.add(family)
        while best := min(untried_neighbours(), key=lambda each: each[0], default=None):
            yield best[1:]

    for variant, policy in policies():
        proposal = variant.proposal(policy)
        tried[variant, policy] = proposal.cost
        yield variant, proposal


def _handicap(policy: Policy) -> float:
    """Settings other than the defaults reach the frontier less often."""
    return _HALO_HANDICAPS.get(policy.most_halo, 1) * (1.25 if policy.bridging == math.inf else 1)


def _distance_to_frontier(cost: Estimate, costs: Set[Estimate]) -> float:
    """Its peak over the lowest for no more work. Outputs don't count, since no loop saves them."""
    least_bytes = min(other.inner_bytes for other in costs if other.work <= cost.work)
    return (cost.inner_bytes + 1) / (least_bytes + 1)


def _size_classes(scope: Scope) -> list[int]:
    real = (node for node in scope.graph.all_nodes() if node not in scope.units.on_integers)
    outputs = (value for node in real for value in node.outputs)
    sizes = {*map(scope.sizes.activation_bytes, outputs), *scope.scratch_bytes.values()}
    return size_classes(sizes, _CLASS_RATIO, _SIZE_CLASSES)


def _captured_bytes(scope: Scope, loop: Loop) -> int:
    """A lower bound on the peak without outputs: all that the loop reads is live while it runs."""
    makers = {scope.producer(value) for value in loop.region.borders if not value.is_graph_output()}
    return sum(scope.output_bytes[node] for node in makers if node and not is_view(node))


def _identity(loop: Loop) -> object:
    return loop.region.root, loop.region.direction, loop.step, len(loop.region.members)


def _nesting(loops: list[Loop], policy: Policy) -> object:
    """What decides the loops within loops, if there will be any."""
    if all(loop.step > loop.least_step for loop in loops):
        return None
    has_halos = any(loop.least_step > loop.region.granule for loop in loops)
    return policy.chunk_bytes, policy.slides, policy.most_halo if has_halos else None
