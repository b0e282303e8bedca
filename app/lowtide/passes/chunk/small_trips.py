"""A rewrite's loops in a form that makes several trips on tensors small enough to check."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.structure import FreshNames
from lowtide.passes.builder import Builder
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.prepare import prepared
from lowtide.passes.chunk.region import WITH_SLIDING_WINDOW, grow, ways_of
from lowtide.passes.chunk.rewrite import rewrite
from lowtide.passes.chunk.scan import TRIP_COUNT
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.chunk.sliding_window import with_sliding_window
from lowtide.passes.onnx_program import LoopSummary

TRIPS = 3
"""A first trip, a last one, and one with neighbours on both sides."""

_MOST_HALVINGS = 16


def with_short_steps(model: OnnxModel) -> OnnxModel:
    """Each loop that computes its step from the shape aims for `TRIPS` trips, at any shape."""
    made = (value for node in model.ir.graph.all_nodes() for value in node.outputs)
    counts = {value.name for value in made if value.meta.get(TRIP_COUNT)}
    clone = clone_model(model)
    build = Builder(FreshNames(clone.ir.graph))
    for node in list(clone.ir.graph.all_nodes()):
        if node.graph is not None and node.outputs and node.outputs[0].name in counts:
            trips = build.emit("Constant", value=ir.tensor(np.array([TRIPS], np.int64)))
            node.graph.insert_after(node, build.taken())
            node.outputs[0].replace_all_uses_with(trips)
    return clone


def written_again(region: OnnxModel, sizes: Sizes, like: Sequence[LoopSummary]) -> OnnxModel | None:
    """A model with a loop along the same axes as `like`: one loop, then those within it."""
    for form in filter(None, [(region, sizes), prepared(region, sizes)]):
        if written := _written_like(*form, like):
            return written
    return None


def _written_like(model: OnnxModel, sizes: Sizes, like: Sequence[LoopSummary]) -> OnnxModel | None:
    """Pieces are halved until the planner nests the same loops in the outer one."""
    scope, outer = Scope.of(model, sizes), like[0]
    roots = [node for node in scope.nodes if node.name == outer.root] or scope.nodes[::-1]
    loops = (_loop_like(scope, root, outer) for root in roots)
    if (loop := next(filter(None, loops), None)) is None:
        return None
    whole_bytes = max(map(scope.footprint_bytes, scope.nodes))
    slides = any(WITH_SLIDING_WINDOW in each.along for each in like)
    for halvings in range(_MOST_HALVINGS):
        piece_bytes = max(whole_bytes >> halvings, 1)
        written = rewrite(model, scope, Policy(piece_bytes, piece_bytes, slides=slides), [loop])
        if _axes(like) <= _axes(written.loops):
            return written.model
    return None


def _axes(loops: Sequence[LoopSummary]) -> set[tuple[int, str]]:
    return {(each.depth, each.along) for each in loops}


def _loop_like(scope: Scope, root: ir.Node, like: LoopSummary) -> Loop | None:
    virtual = {node for node in scope.nodes if node is not root and scope.output_bytes[node]}
    for way in ways_of(scope, root):
        region = grow(scope, root, way, virtual)
        if region and WITH_SLIDING_WINDOW in like.along:
            region = with_sliding_window(scope, region)
        if region and region.direction == like.along and len(region.members) >= like.nodes:
            granules = -(-region.extent.size // region.granule)
            step = 1 if like.trips >= granules else -(-granules // TRIPS)
            widest = max(region.members, key=scope.footprint_bytes)
            return Loop(region, step * region.granule, region.granule, widest)
    return None
