"""A plan made on the spot: the listed order, results in place, and greedy packing."""

import numpy as np

from lowtide.graph.buffers import BufferList
from lowtide.graph.onnx.arena.sharing import storage_of
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.plans import Plan, validate
from lowtide.solvers.compiling import Ints
from lowtide.solvers.deadline import NEVER
from lowtide.solvers.effort import Effort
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
