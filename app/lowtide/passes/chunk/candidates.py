"""Rewrites from a ladder of policies, each with the cost model's figures."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import pairwise, product, zip_longest

from pydantic import TypeAdapter

from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.files import OnnxModel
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

_GRACE_SECONDS = 2.0
"""Past the deadline, for a search that has found nothing yet."""

_SIZE_CLASSES = 8
_CLASS_RATIO = 1.2
"""Tensors within this ratio of each other are of one class."""

# The rungs of the ladder, the likeliest first. A piece is 2 ** shift times the largest kept tensor.
_BRIDGINGS = (2.0, float("inf"))
_HALOS = (0.3, 0.1, 1.0)
_SHIFTS = (0, -1, 1, -2, *range(2, 12))


@dataclass(frozen=True)
class _Proposal:
    policy: Policy
    write: Callable[[], Rewrite]
    cost: Estimate
    loops: tuple[LoopSummary, ...]


def find_candidates(
    model: OnnxModel, sizes: Sizes, *, deadline: Deadline, solved: Solved | None = None
) -> list[Candidate]:
    """Those with a lower peak than the model's own, the lowest first."""
    baseline, solved = estimate(model, sizes), solved or Solved()
    forms = filter(None, [(model, sizes), prepared(model, sizes)])
    found: dict[Estimate, Candidate] = {}
    for proposals in zip_longest(*(_proposals(*form, solved) for form in forms)):
        for is_prepared, each in zip((False, True), proposals, strict=False):
            if each is None:
                continue
            cost = each.cost
            lower = cost.peak_bytes < baseline.peak_bytes or cost.inner_bytes < baseline.inner_bytes
            if each.loops and lower and cost not in found:
                found[cost] = _candidate(each, baseline, is_prepared)
        if deadline.moved(0 if found else _GRACE_SECONDS).has_passed:
            break
    return sorted(found.values(), key=lambda candidate: (candidate.peak_bytes, candidate.overhead))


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


def _proposals(model: OnnxModel, sizes: Sizes, solved: Solved) -> Iterator[_Proposal | None]:
    """One for each policy; None if it gives nothing new."""
    scope = Scope.of(model, sizes)
    planner = Planner(scope, solved)
    has_ranks = all(tensor.has_proven_rank for tensor in sizes.tensors.values())
    is_flat = has_ranks and not any(map(bodies, scope.nodes))
    forecaster = Forecaster(model, scope, solved) if is_flat else None
    seen: set[object] = set()
    for policy in _policies(model, scope):
        loops = planner.loops(policy)
        key = (tuple(map(_identity, loops)), _nesting(loops, policy) if forecaster else policy)
        write = partial(rewrite, model, scope, policy, loops, solved)
        if key in seen or (forecaster and not loops):
            yield None
        elif forecaster:
            bill, outline = forecaster.forecast(policy, loops)
            yield _Proposal(policy, write, bill.total(), outline)
        else:
            yield _written_out(policy, write())
        seen.add(key)


def _written_out(policy: Policy, written: Rewrite) -> _Proposal:
    """The model's own bodies get loops too, and a loop may need an If. Only writing finds those."""
    cost = estimate(written.model, written.sizes)
    return _Proposal(policy, lambda: written, cost, written.loops)


def _policies(model: OnnxModel, scope: Scope) -> Iterator[Policy]:
    """The likeliest first, since the deadline may cut the list short."""
    classes = _size_classes(model, scope)
    gaps = list(pairwise([*classes, classes[-1] // 2]))
    for bridging, halo, shift in product(_BRIDGINGS, _HALOS, _SHIFTS):
        for hidden_bytes, keep_bytes in gaps:
            chunk_bytes = int(keep_bytes * 2.0**shift)
            if 0 < chunk_bytes < (classes[0] if shift <= 2 else hidden_bytes):
                yield Policy(keep_bytes, chunk_bytes, bridging, halo)


def _size_classes(model: OnnxModel, scope: Scope) -> list[int]:
    """The largest sizes that tensors come in, falling."""
    outputs = (value for node in model.ir.graph.all_nodes() for value in node.outputs)
    sizes = {*map(scope.sizes.activation_bytes, outputs), *scope.scratch_bytes.values()}
    classes: list[int] = []
    for size in sorted(sizes, reverse=True):
        if not classes or size * _CLASS_RATIO < classes[-1]:
            classes.append(size)
    return classes[:_SIZE_CLASSES] or [0]


def _identity(loop: Loop) -> object:
    return loop.region.root, loop.region.direction, loop.step, len(loop.region.members)


def _nesting(loops: list[Loop], policy: Policy) -> object:
    """What decides the loops within loops, if there will be any."""
    if all(loop.step > loop.least_step for loop in loops):
        return None
    has_halos = any(loop.least_step > loop.region.granule for loop in loops)
    return policy.chunk_bytes, policy.most_halo if has_halos else None


def _described(loops: Sequence[LoopSummary]) -> str:
    kinds: dict[str, list[str]] = defaultdict(list)
    for loop in loops:
        nesting = ", within another" if loop.depth else ""
        pieces = f"in {loop.trips} pieces along {loop.along}{nesting}"
        kinds[f"{counted(loop.nodes, 'node')} {pieces}"].append(loop.root)
    parts = [f"{len(roots)} x {kind} (up to {roots[0]})" for kind, roots in kinds.items()]
    return f"Wrote {counted(len(loops), 'loop')}: {listing(parts)}."
