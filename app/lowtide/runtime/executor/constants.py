"""Weights, and what follows from them alone, made once."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.constants import constant_values
from lowtide.graph.onnx.structure import graphs_within, name_of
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
            readers.update(name_of(value) for value in node.inputs if value is not None)
    for value in constants:
        if value.const_value is not None and readers[name_of(value)]:
            arena.slots[name_of(value)].value = on_device(arena.xp, value.const_value.numpy())
    for node in reversed(needed):
        compute(node)
        for name in (name_of(value) for value in node.inputs if value is not None):
            readers[name] -= 1
            if not readers[name]:
                arena.slots[name].value = None
    arena.outside.clear()
    arena.scratch_peak_bytes = 0


def on_device(xp: Any, value: Any) -> Any:
    """Dense and aligned: a weight may lie at any byte of its file, where BLAS can't read it."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array: Any = np.require(np.asarray(value), requirements=["C", "A"])
    if array.dtype.kind == "S":
        return np.asarray(np.strings.decode(array, "utf-8", "replace")).astype(object)
    if array.dtype.kind == "O" and isinstance(next(array.flat, None), bytes):
        return np.vectorize(lambda text: text.decode(errors="replace"), [object])(array)
    return array if array.dtype.kind in "OU" else xp.asarray(array)
