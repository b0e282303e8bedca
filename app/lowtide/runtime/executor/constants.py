"""Weights, and what follows from them alone, made once."""

from collections import Counter
from collections.abc import Callable, Iterable

import onnx_ir as ir

from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.structure import graphs_within, name_of
from lowtide.runtime.devices import to_device
from lowtide.runtime.executor.memory import Arena


def fold_constants(
    model: ir.Model, arena: Arena, wanted: Iterable[str], compute: Callable[[ir.Node], None]
) -> None:
    """Fill the slots of the wanted constants. Those on the way go after their last reader."""
    constants = constant_values(model)
    nodes = [node for graph in graphs_within(model.graph) for node in graph]
    readers = Counter(set(wanted))
    needed = []
    for node in reversed(nodes):
        if any(value in constants and readers[name_of(value)] for value in node.outputs):
            needed.append(node)
            readers.update(_inputs(node))
    for value in constants:
        if value.const_value is not None and readers[name_of(value)]:
            arena.slots[name_of(value)].value = to_device(arena.xp, value.const_value.numpy())
    for node in reversed(needed):
        compute(node)
        for name in _inputs(node):
            readers[name] -= 1
            if not readers[name]:
                arena.slots[name].value = None
    arena.outside.clear()
    arena.scratch_peak_bytes = 0


def _inputs(node: ir.Node) -> list[str]:
    return [name_of(value) for value in node.inputs if value is not None]
