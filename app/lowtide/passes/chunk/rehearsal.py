"""A rewrite's loops in a form that makes several trips on tensors small enough to check."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.fresh import FreshNames
from lowtide.passes.chunk.dataflow import Dataflow
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.planner import ways_of
from lowtide.passes.chunk.prepare import prepared
from lowtide.passes.chunk.region import grow
from lowtide.passes.chunk.rewrite import LoopSummary, rewrite
from lowtide.passes.chunk.scan import TRIP_COUNT
from lowtide.passes.chunk.sizes import Sizes

TRIPS = 3
"""A first trip, a last one, and one with neighbours on both sides."""

_MOST_HALVINGS = 16


def with_short_steps(model: OnnxModel) -> OnnxModel:
    """Each loop that computes its step from the shape aims for `TRIPS` trips, at any shape."""
    made = (value for node in model.ir.graph.all_nodes() for value in node.outputs)
    counts = {value.name for value in made if value.meta.get(TRIP_COUNT)}
    clone = clone_model(model)
    names = FreshNames(clone.ir.graph)
    for node in list(clone.ir.graph.all_nodes()):
        if node.graph is not None and node.outputs and node.outputs[0].name in counts:
            trips = ir.tensor(np.array([TRIPS], np.int64))
            output = ir.Value(name=names.like("trips"))
            name = names.like("Constant")
            constant = ir.node("Constant", [], {"value": trips}, outputs=[output], name=name)
            node.graph.insert_after(node, constant)
            node.outputs[0].replace_all_uses_with(output)
    return clone


def written_again(region: OnnxModel, sizes: Sizes, like: Sequence[LoopSummary]) -> OnnxModel | None:
    """A model with a loop along the same axes as `like`: one loop, then those within it."""
    wanted = {(each.depth, each.along) for each in like}
    for model, known in filter(None, [(region, sizes), prepared(region, sizes)]):
        flow = Dataflow(model.ir.graph, known, model.ir.opset_imports[""])
        roots = [node for node in flow.nodes if node.name == like[0].root] or flow.nodes[::-1]
        if loop := next(filter(None, (_loop_like(flow, root, like[0]) for root in roots)), None):
            whole_bytes = max(map(flow.footprint_bytes, flow.nodes))
            for halvings in range(_MOST_HALVINGS):
                piece_bytes = max(whole_bytes >> halvings, 1)
                written = rewrite(model, flow, Policy(piece_bytes, piece_bytes), [loop])
                if wanted <= {(each.depth, each.along) for each in written.loops}:
                    return written.model
    return None


def _loop_like(flow: Dataflow, root: ir.Node, like: LoopSummary) -> Loop | None:
    hidden = {node for node in flow.nodes if node is not root and flow.output_bytes[node]}
    for way in ways_of(flow, root):
        region = grow(flow, root, way, hidden)
        if region and region.direction == like.along and len(region.members) >= like.nodes:
            granules = -(-region.extent.size // region.granule)
            step = 1 if like.trips >= granules else -(-granules // TRIPS)
            widest = max(region.members, key=flow.footprint_bytes)
            return Loop(region, step * region.granule, region.granule, widest)
    return None
