"""Plans a model that comes without a plan: the listed order, results in place, greedy packing."""

import numpy as np
import onnx_ir as ir

from lowtide.contract.errors import BadInput
from lowtide.graph.buffers import BufferList
from lowtide.graph.onnx.arena.storage import storage_of
from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import KERNEL_DOMAIN, is_operator
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.plans import Plan, validate
from lowtide.solvers.effort import NEVER, Effort
from lowtide.solvers.jit import Ints
from lowtide.solvers.packing.greedy import first_packing, other_packings
from lowtide.solvers.packing.problem import Problem, arena_bytes, load_bytes

_ALIGNMENT_BYTES = 64
_PACKING_SECONDS = 0.5


def planned(model: OnnxModel, env: ShapeEnv) -> Plan:
    storage = storage_of(model, env, in_place=True)
    plan = Plan((), storage.buffers, _offsets(storage.buffers), storage.layout)
    validate(plan, _ALIGNMENT_BYTES)
    return plan


def unplanned(model: OnnxModel) -> Plan:
    """Every value is outside the arena, and none shares bytes that it could be wrong to share."""
    return planned(model, {})


def _offsets(buffers: BufferList) -> Ints:
    offsets, rows = np.zeros(len(buffers), np.int64), np.flatnonzero(buffers.occupying)
    if not len(rows):
        return offsets
    rows = rows[np.argsort(buffers.lower[rows], kind="stable")]
    padded = -(-buffers.size[rows] // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
    problem = Problem.in_sections(buffers.lower[rows], buffers.upper[rows], padded)
    least_bytes, best = load_bytes(problem).max(), first_packing(problem)
    others = other_packings(problem, Effort(NEVER.within(_PACKING_SECONDS)))
    while arena_bytes(padded, best) > least_bytes and (other := next(others, None)) is not None:
        best = min(best, other, key=lambda packing: arena_bytes(padded, packing))
    offsets[rows] = best
    return offsets


def plannable(model: OnnxModel) -> OnnxModel:
    """The same model, in a form in which more of its values can be given a place."""
    try:
        flat = inlined(model, lambda function: function.domain != KERNEL_DOMAIN)
    except NotConvertible as cause:
        raise BadInput(f"The model can't be run. {cause}. Export it without them.") from None
    copy = clone_model(model) if flat is model else flat
    for node in copy.ir.graph:
        if is_operator(node, "Loop"):
            _bypass_unchanged(node)
    return copy


def _bypass_unchanged(loop: ir.Node) -> None:
    """A value that a loop only hands on is what it began as, and sizes may follow from that."""
    [body] = bodies(loop)
    carried = zip(loop.inputs[2:], body.inputs[2:], body.outputs[1:], loop.outputs, strict=False)
    for initial, given, returned, final in carried:
        maker = returned.producer()
        is_handed_on = maker and is_operator(maker, "Identity") and maker.inputs[0] is given
        if is_handed_on and initial is not None:
            for reader, position in tuple(final.uses()):
                reader.replace_input_with(position, initial)
