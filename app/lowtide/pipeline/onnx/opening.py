"""For the report alone: a plan that follows one trip of each loop.

A plan for onnxruntime holds a whole loop as one buffer, which tells a reader nothing.
"""

from lowtide.contract.options import alignment_bytes
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import listed
from lowtide.graph.onnx.arena.storage import storage_of
from lowtide.graph.onnx.costs import scratch_bytes
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.plans import Plan
from lowtide.passes.pack import pack
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.subject import Subject
from lowtide.solvers.effort import Effort

_LOOPS = ("Scan", "Loop")


def with_loops_opened(
    context: Context, subject: Subject, model: OnnxModel, graph: CostGraph
) -> Plan | None:
    """`graph` is the model's. None if it has no loop, or if its own plan opens them already."""
    if context.options.target == "arena" or not any(node.op in _LOOPS for node in graph.nodes):
        return None
    try:
        return _opened(
            model, subject.env_of(model), graph, alignment_bytes(context.options, "onnx")
        )
    except Exception:  # A picture's detail is not worth a finished job.
        if context.strict:
            raise
        return None


def _opened(model: OnnxModel, env: ShapeEnv, graph: CostGraph, alignment: int) -> Plan:
    storage = storage_of(model, env, in_place=False, scratch=scratch_bytes)
    briefly = Effort(iterations=1)
    packed = pack(storage.buffers, alignment=alignment, budget_bytes=None, effort=briefly)
    return Plan(listed(graph), storage.buffers, packed.offsets, storage.layout)
