"""Suggests the option `slices` where an output holds the peak.

Only the caller knows which part it reads, so the suggestion is the usual one for such an output.
"""

from dataclasses import replace

import onnx_ir as ir

from lowtide.contract.changes import OptionValues
from lowtide.contract.results import SuggestedSlice
from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph, Value
from lowtide.graph.lifetimes import buffers_of
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.traits import Trait
from lowtide.passes.onnx_program import OnnxProgram
from lowtide.pipeline.onnx.reference import Reference

_LEAST_SHARE = 0.25
"""Of the planned peak, that a slice must save."""
_LEAST_BYTES = 1 << 20
_MOST_COLOURS = 4
_COPIES = Trait.VIEW.op_types | {"Slice", "Transpose"}


def suggested_slice(reference: Reference, program: OnnxProgram) -> SuggestedSlice | None:
    """For the largest output that is whole. A training step's are all needed."""
    env, sliced = reference.env, {each.output for each in reference.slices}
    made = (v for v in reference.model.ir.graph.outputs if v.producer() and v in env)
    output = max(
        (v for v in made if v.name not in sliced), key=lambda v: env[v].nbytes, default=None
    )
    if reference.weights or output is None or (usual := _usual_part(reference, output)) is None:
        return None
    graph, (part, index), name = program.graph, usual, name_of(output)
    before, after = (
        peak_bytes(buffers_of(each, program.schedule))
        for each in (graph, _shrunk(graph, name, env[output].shape[1]))
    )
    if before - after < max(_LEAST_SHARE * before, _LEAST_BYTES):
        return None
    options: OptionValues = {"slices": [*map(str, reference.slices), f"{name}[{index}]"]}
    return SuggestedSlice(options=options, output=name, part=part, saved_bytes=before - after)


def _usual_part(reference: Reference, output: ir.Value) -> tuple[str, str] | None:
    """In words, and as an index that keeps one entry of axis 1."""
    match reference.env[output].shape:
        case (_, tokens, width) if tokens > _MOST_COLOURS:
            is_scores = width in _vocabularies(reference)
            return ("last token", ":, -1:") if is_scores else ("first token", ":, 0")
        case (_, channels, _, _, *_) if channels > _MOST_COLOURS:
            return "first channel", ":, :1"
    return None


def _vocabularies(reference: Reference) -> set[int]:
    """The rows of each matrix that is looked up in, whether or not it is quantized."""
    flat = reference.flat
    lookups = (n for n in flat.model.ir.graph.all_nodes() if n.op_type.startswith("Gather"))
    tables = (flat.env[table] for node in lookups if (table := node.inputs[0]) in flat.env)
    return {table.shape[0] for table in tables if table.rank == 2}


def _shrunk(graph: CostGraph, output: str, factor: int) -> CostGraph:
    """With a smaller output, and smaller copies of it, as those that join a loop's pieces.

    Whatever else a slice makes smaller is left out, so the saving is a cautious one.
    """
    makers = {name: node for node in graph.nodes for name in node.outputs}
    values, name = dict(graph.values), output
    while node := makers.get(name):
        values[name] = Value(values[name].size_bytes // factor, values[name].alias_of)
        if node.op not in _COPIES or not node.inputs:
            break
        name = node.inputs[0]
    return replace(graph, values=values)
