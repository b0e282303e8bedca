"""Computes large tensors a piece at a time, in loops. docs/algorithms.md gives the method.

In the order in which to read them:

1. Knowing the model: `sizes`, the axis `rules`, `decompositions`, `quantization`, `prepare`,
   `scope`.
2. Planning: `region`, `sliding_window`, `plan`, `fingerprints`, `planner`.
3. Writing: `builder`, `trip`, `body`, `scan`, `guards`, `rewrite`.
4. Searching: `cost`, `estimator`, `candidates`, and `small_trips` to verify the choice.

Postcondition: the same interface and function, for every input that the model took. No random node
is cut or repeated.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.conversion import NotConvertible, upgraded
from lowtide.graph.onnx.symbolic.tensors import MOST_ENTRIES
from lowtide.passes.base import (
    Applied,
    Constraints,
    Forecast,
    Inapplicable,
    Pass,
    Proposal,
    small_request_limit,
)
from lowtide.passes.captures import bring_weights_near, shield_dequantized
from lowtide.passes.chunk.candidates import Chunker, Chunking
from lowtide.passes.chunk.guards import assumptions
from lowtide.passes.chunk.quantization import keep_signed, with_unsigned_pairs
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.onnx_program import Loops, LoopSummary, OnnxProgram, SizedModel
from lowtide.passes.small_requests import small_run

_LEAST_OPSET = 11
_TIME_SHARE = 0.5


class Chunk(Pass[OnnxProgram, Chunking]):
    name = "chunk"
    parameters = Chunking

    def propose(
        self, program: OnnxProgram, constraints: Constraints
    ) -> Iterator[Proposal[Chunking]]:
        chunker = program.sized.analysis(_chunker)
        own, deadline = chunker.baseline, constraints.effort.share(_TIME_SHARE).deadline
        found = chunker.search(
            deadline,
            constraints.max_overhead,
            constraints.budget_bytes,
            is_portable=program.is_portable,
        )
        if not found:
            raise Inapplicable("No loop that the axis rules allow lowers the peak.")
        small = program.sized.analysis(_chunkable).analysis(small_run)
        limit = small_request_limit(constraints.max_overhead)
        for chunking, cost in found.items():
            added_nodes = cost.nodes - own.nodes
            is_guarded = small.overhead(added_nodes, cost.loops) > limit
            forecast = Forecast(
                cost.peak_bytes,
                cost.inner_bytes,
                overhead=cost.work / own.work - 1,
                planned_overhead=cost.planned_cost / (own.planned_cost or 1) - 1,
                added_nodes=added_nodes,
                guarded_weight_bytes=cost.looped_bytes if is_guarded else 0,
            )
            yield Proposal(chunking, forecast)

    def apply(self, program: OnnxProgram, parameters: Chunking) -> Applied[OnnxProgram]:
        written = program.sized.analysis(_chunker).rewrite(parameters)
        bring_weights_near(written.model.ir)
        keep_signed(written.model.ir)
        shield_dequantized(written.model.ir)
        source, summary = program.sized.analysis(_chunkable), _described(written.loops)
        if assumed := assumptions(written.model.ir):
            summary += (
                f" Guards check that {listing(assumed)}. Where one fails, the loops that rely on "
                "it make one whole trip, with the same answers and no saving."
            )
        chunked = program.rewritten(written.model)
        small_overhead = source.analysis(small_run).overhead_of(chunked.sized)
        loops = Loops(source, written.model, written.loops, small_overhead)
        return Applied(replace(chunked, loops=loops), summary)


def _chunkable(sized: SizedModel) -> SizedModel:
    """With its functions inlined, at an opset that has what loops are made of."""
    try:
        return sized.flat.rewritten(with_unsigned_pairs(upgraded(sized.flat.model, _LEAST_OPSET)))
    except NotConvertible as error:
        raise Inapplicable(f"It needs opset {_LEAST_OPSET} or later. {error}") from None


def _chunker(sized: SizedModel) -> Chunker:
    source = sized.analysis(_chunkable)
    return Chunker(source.model, source.analysis(symbolic_sizes))


def symbolic_sizes(sized: SizedModel) -> Sizes:
    """They follow the contents of the sample's small arrays, which may decide sizes."""
    given = sized.given_sample or {}
    inputs = {
        name: replace(info, data=given.get(name)) if info.elements <= MOST_ENTRIES else info
        for name, info in sized.inputs.items()
    }
    return Sizes.of(sized.model.ir, inputs, sized.traced)


def _described(loops: Sequence[LoopSummary]) -> str:
    kinds: dict[str, list[str]] = defaultdict(list)
    for loop in loops:
        nesting = ", within another" if loop.depth else ""
        pieces = f"in {loop.trips} pieces along {loop.along}{nesting}"
        kinds[f"{counted(loop.nodes, 'node')} {pieces}"].append(loop.root)
    parts = [f"{len(roots)} x {kind} (up to {roots[0]})" for kind, roots in kinds.items()]
    return f"Wrote {counted(len(loops), 'loop')}: {listing(parts)}."
