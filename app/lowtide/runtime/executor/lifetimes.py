"""When a run lets go of each value, which frees those that lie outside the arena."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from lowtide.graph.onnx.operators import reads
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.runtime.executor.memory import Arena, Slot


def last_steps(graph: ir.Graph, node_at_step: Sequence[ir.Node]) -> dict[str, int]:
    """Whatever a body reads from outside it lasts to the last step of the body's node."""
    last: dict[str, int] = {}
    for at, node in enumerate(node_at_step):
        borders = (value for body in bodies(node) for value in (*body.inputs, *body.outputs))
        last |= dict.fromkeys(map(name_of, (*reads(node), *node.outputs, *borders)), at)
    return last | dict.fromkeys(map(name_of, graph.outputs), len(node_at_step) - 1)


def dying_slots(arena: Arena, last: Mapping[str, int], step_count: int) -> list[list[Slot]]:
    """The slots to empty ahead of each step, and then those to empty after the run."""
    dying: list[list[Slot]] = [[] for _ in range(step_count + 1)]
    for name, at in last.items():
        if name in arena.slots and not arena.is_constant(name):
            dying[at + 1].append(arena.slots[name])
    return dying
