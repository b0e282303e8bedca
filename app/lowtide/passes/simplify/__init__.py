"""The same function from fewer nodes and weights.

onnx-ir's passes don't serve here. They merge Bernoulli nodes and calls of random functions, drop
dead random nodes, leave bodies alone, and read every weight whole to find duplicates.

Postcondition: the same interface and function, and a planned peak that is no higher.
"""

from collections.abc import Mapping
from dataclasses import replace

from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.files import OnnxModel, weight_bytes
from lowtide.graph.onnx.operators import is_elementwise
from lowtide.graph.onnx.shapes import unresolved
from lowtide.graph.onnx.structure import name_of
from lowtide.passes.base import Applied, FixedPass
from lowtide.passes.onnx_program import ArenaProgram, OnnxProgram, SizedModel
from lowtide.passes.simplify.constants import without_duplicate_weights
from lowtide.passes.simplify.sweep import simplify


class Simplify(FixedPass[OnnxProgram]):
    """Which weights are equal is found anew in each checkpoint."""

    name = "simplify"

    def apply(self, program: OnnxProgram, parameters: None) -> Applied[OnnxProgram]:
        swept, counts = _swept(program.sized if _has_kernels(program) else program.sized.flat)
        swept = swept if counts else program.sized
        merged, duplicates = without_duplicate_weights(swept.model)
        sentences = []
        if counts:
            taken = listing([counted(count, kind) for kind, count in sorted(counts.items())])
            left = f"{_count_nodes(swept.model):,} of {_count_nodes(program.model):,} nodes"
            sentences.append(f"Took out {taken}, which leaves {left}.")
        if duplicates:
            saved = format_bytes(weight_bytes(swept.model) - weight_bytes(merged))
            sentences.append(f"Merged {counted(len(duplicates), 'equal weight')}: {saved}.")
        if not sentences:
            return Applied(program, "It found nothing worth folding, merging or dropping.", True)
        sized = swept.rewritten(merged) if duplicates else swept
        return Applied(replace(program, sized=sized), " ".join(sentences))


def _swept(start: SizedModel) -> tuple[SizedModel, Mapping[str, int]]:
    """Large values that are made twice stay so if merging them would raise the peak."""
    sample = {name_of(value): info for value, info in start.env.items()}
    for merge_large in (True, False):
        model, counts = simplify(start.model, sample, merge_large=merge_large)
        if not counts:
            break
        swept = start.rewritten(model)
        if unresolved(swept.model.ir, swept.env) and not unresolved(start.model.ir, start.env):
            # A value that is sized by data has come out of a branch or a function.
            swept = replace(swept, traced={**start.traced, **start.tracer(swept)})
        if swept.peak_bytes <= start.peak_bytes:
            return swept, counts
    return start, {}


def _has_kernels(program: OnnxProgram) -> bool:
    """In an arena, a function of elementwise nodes runs in tiles, and is worth keeping whole."""
    functions = program.model.ir.functions.values()
    is_in_arena = isinstance(program, ArenaProgram)
    return is_in_arena and any(all(map(is_elementwise, function)) for function in functions)


def _count_nodes(model: OnnxModel) -> int:
    return sum(1 for _ in model.ir.graph.all_nodes())
