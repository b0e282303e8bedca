"""Searches the policies for rewrites that trade peak memory against work.

This is a Pareto local search. It starts with one policy for each size class of the model's tensors,
and goes on to the neighbours of those that came closest to the frontier. It ends when it has spent
a counted effort, so a busy machine finds the same candidates as an idle one.
"""

import gc
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial

from pydantic import TypeAdapter

from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.operators import is_view
from lowtide.graph.onnx.structure import bodies
from lowtide.passes.candidate import Candidate
from lowtide.passes.captures import bring_weights_near, shield_dequantized
from lowtide.passes.chunk.cost import Estimate, estimate
from lowtide.passes.chunk.forecast import Forecaster
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.planner import Planner, Solved
from lowtide.passes.chunk.prepare import prepared
from lowtide.passes.chunk.rewrite import LoopSummary, Rewrite, rewrite
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.decisions import Chunking
from lowtide.solvers.deadline import Deadline

LEAST_OPSET = 11

_MOST_EFFORT = 900_000
"""About two seconds. A search that has found nothing yet may spend `_PATIENCE` times as much."""
_PATIENCE = 4

_GRACE_SECONDS = 2.0
"""Past the deadline, for a search that has found nothing yet."""

_REWRITING_EFFORT = 60
"""For each node of a model that is cloned and costed as a whole. See `Solved.effort`."""

_MOST_OVERHEAD = 1.0
"""The search does not go on from a policy with more overhead to tighter ones."""

_SLIDING_OVERHEAD = 0.2
"""Sliding windows have copies to make, so they are tried only on policies with more overhead."""

_SLOWDOWN_WEIGHT = 0.25
"""How much the search prefers the fast end of the frontier."""
_HALO_HANDICAPS = {0.1: 1.05, 1.0: 1.25}

_SIZE_CLASSES = 8
_CLASS_RATIO = 1.2
"""Tensors within this ratio of each other are of one class."""
_NEGLIGIBLE_SHARE = 1 / 1024
"""Tensors below this share of the largest have no class."""


@dataclass(frozen=True)
class _Proposal:
    policy: Policy
    write: Callable[[], Rewrite]
    cost: Estimate
    loops: tuple[LoopSummary, ...]


class _Variant:
    """The model as it was given, or as it was prepared. Each has its own policies."""

    def __init__(self, model: OnnxModel, sizes: Sizes, solved: Solved, is_prepared: bool) -> None:
        self.is_prepared = is_prepared
        self._model, self._scope, self._solved = model, Scope.of(model, sizes), solved
        self._forecaster = Forecaster(model, self._scope, solved)
        has_ranks = all(tensor.has_proven_rank for tensor in sizes.tensors.values())
        self._is_flat = has_ranks and not any(map(bodies, self._scope.nodes))
        self._proposals: dict[Hashable, _Proposal] = {}
        self._classes = _size_classes(self._scope)

    @cached_property
    def baseline(self) -> Estimate:
        return self._forecaster.bill.total()

    def seeds(self) -> list[Policy]:
        """One policy for each size class, the loosest first."""
        return [Policy(size, size) for size in self._classes[1:] if size]

    def neighbours(self, policy: Policy, overhead: float) -> Iterator[Policy]:
        """Each differs in one setting. `overhead` is the policy's own."""
        keep, chunk = policy.keep_bytes, policy.chunk_bytes
        virtual_bytes = min(size for size in self._classes if size > keep)
        if 2 * chunk < (self._classes[0] if chunk <= 2 * keep else virtual_bytes):
            yield replace(policy, chunk_bytes=2 * chunk)
        if overhead > _SLIDING_OVERHEAD:
            yield replace(policy, slides=True)
        yield replace(policy, most_halo=0.1)
        if overhead <= _MOST_OVERHEAD:
            if chunk > max(keep // (12 if policy.slides else 3), 1):
                yield replace(policy, chunk_bytes=chunk // 2)
            yield replace(policy, bridging=math.inf)
            yield replace(policy, most_halo=1.0)

    def proposal(self, policy: Policy) -> _Proposal:
        """Policies that lead to the same loops share one proposal."""
        loops = self._forecaster.planner.loops(policy)
        if any(_captured_bytes(self._scope, loop) > self.baseline.inner_bytes for loop in loops):
            loops = []
        key = (tuple(map(_identity, loops)), _nesting(loops, policy) if self._is_flat else policy)
        if key not in self._proposals:
            write = partial(rewrite, self._model, self._scope, policy, loops, self._solved)
            if self._is_flat:
                bill, outline = self._forecaster.forecast(policy, loops)
                self._proposals[key] = _Proposal(policy, write, bill.total(), outline)
            else:
                self._proposals[key] = _written_out(policy, write())
                self._solved.effort += _REWRITING_EFFORT * self._proposals[key].cost.nodes
        return self._proposals[key]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Nearly all that the search allocates stays alive, and scanning it again and again is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def find_candidates(
    model: OnnxModel, sizes: Sizes, *, deadline: Deadline, solved: Solved | None = None
) -> list[Candidate]:
    """Those with a lower peak than the model's own, the lowest first."""
    solved = solved or Solved()
    variants = [_Variant(model, sizes, solved, is_prepared=False)]
    if form := prepared(model, sizes):
        variants.append(_Variant(*form, solved, is_prepared=True))
    baseline = variants[0].baseline
    found: dict[Estimate, Candidate] = {}
    for variant, each in _search(variants, baseline):
        cost = each.cost
        lower = cost.peak_bytes < baseline.peak_bytes or cost.inner_bytes < baseline.inner_bytes
        if each.loops and lower and cost not in found:
            found[cost] = _candidate(each, baseline, variant.is_prepared)
        is_spent = solved.effort > _MOST_EFFORT * (1 if found else _PATIENCE)
        if is_spent or deadline.moved(0 if found else _GRACE_SECONDS).has_passed:
            break
    return sorted(found.values(), key=lambda candidate: (candidate.peak_bytes, candidate.overhead))


def _search(variants: list[_Variant], baseline: Estimate) -> Iterator[tuple[_Variant, _Proposal]]:
    """Tries policies, the likeliest to improve the frontier first."""
    tried: dict[tuple[_Variant, Policy], Estimate] = {}
    most_work = (1 + _MOST_OVERHEAD) * baseline.work

    def untried_neighbours() -> Iterator[tuple[float, _Variant, Policy]]:
        costs = {baseline, *tried.values()}
        for (variant, policy), cost in tried.items():
            slowdown = max(cost.work / baseline.work, 1)
            distance = _distance_to_frontier(cost, costs) * slowdown**_SLOWDOWN_WEIGHT
            for neighbour in variant.neighbours(policy, slowdown - 1):
                if (variant, neighbour) not in tried:
                    yield distance * _handicap(neighbour), variant, neighbour

    def policies() -> Iterator[tuple[_Variant, Policy]]:
        seeds = [(variant, policy) for variant in variants for policy in variant.seeds()]
        too_slow: set[_Variant] = set()
        for variant, policy in sorted(seeds, key=lambda seed: -seed[1].keep_bytes):
            if variant not in too_slow:
                yield variant, policy
                if tried[variant, policy].work > most_work:
                    too_slow.add(variant)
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


def candidate_of(model: OnnxModel, sizes: Sizes, chunking: Chunking) -> Candidate:
    """The one that an earlier search chose, for a model of the same structure."""
    baseline, solved = estimate(model, sizes), Solved()
    policy = TypeAdapter(Policy).validate_python(chunking.policy)
    if chunking.prepared and (form := prepared(model, sizes)):
        model, sizes = form
    scope = Scope.of(model, sizes)
    written = rewrite(model, scope, policy, Planner(scope, solved).loops(policy), solved)
    return _candidate(_written_out(policy, written), baseline, chunking.prepared)


def _candidate(proposal: _Proposal, baseline: Estimate, is_prepared: bool) -> Candidate:
    cost = proposal.cost
    return Candidate(
        cache(partial(_finished, proposal.write)),
        cost.peak_bytes,
        overhead=cost.work / baseline.work - 1,
        planned_overhead=cost.planned_cost / (baseline.planned_cost or 1) - 1,
        changes={"chunk": _described(proposal.loops)},
        outline=proposal.loops,
        inner_bytes=cost.inner_bytes,
        apart_bytes=cost.output_bytes + max(0, cost.prepared_bytes - baseline.prepared_bytes),
        chunking=Chunking(asdict(proposal.policy), is_prepared),
    )


def _finished(write: Callable[[], Rewrite]) -> OnnxModel:
    model = write().model
    bring_weights_near(model.ir)
    shield_dequantized(model.ir)
    return model


def _written_out(policy: Policy, written: Rewrite) -> _Proposal:
    """The model's own bodies get loops too, and a loop may need an If. Only writing finds those."""
    cost = estimate(written.model, written.sizes)
    return _Proposal(policy, lambda: written, cost, written.loops)


def _size_classes(scope: Scope) -> list[int]:
    """The largest sizes that tensors come in, falling. The last lies below all that matter."""
    outputs = (value for node in scope.graph.all_nodes() for value in node.outputs)
    sizes = {*map(scope.sizes.activation_bytes, outputs), *scope.scratch_bytes.values()}
    classes = [max(sizes, default=0)]
    for size in sorted(sizes, reverse=True):
        is_new = size * _CLASS_RATIO < classes[-1] and size > _NEGLIGIBLE_SHARE * classes[0]
        if is_new and len(classes) < _SIZE_CLASSES:
            classes.append(size)
    return [*classes, classes[-1] // 2]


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


def _described(loops: Sequence[LoopSummary]) -> str:
    kinds: dict[str, list[str]] = defaultdict(list)
    for loop in loops:
        nesting = ", within another" if loop.depth else ""
        pieces = f"in {loop.trips} pieces along {loop.along}{nesting}"
        kinds[f"{counted(loop.nodes, 'node')} {pieces}"].append(loop.root)
    parts = [f"{len(roots)} x {kind} (up to {roots[0]})" for kind, roots in kinds.items()]
    return f"Wrote {counted(len(loops), 'loop')}: {listing(parts)}."
