"""The numbers that a model compares its inputs with, which lead into its other branches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_FEW = 8

_Read = tuple[ir.Value, bool]
"""A value, and whether only its shape is read."""


@dataclass(frozen=True)
class Conditions:
    """By the name of an input. Arithmetic between it and a comparison is not undone."""

    contents: defaultdict[str, set[float]] = field(default_factory=lambda: defaultdict(set))
    """What its contents are compared with: on the way to a branch, or as a few numbers."""
    lengths: defaultdict[str, set[float]] = field(default_factory=lambda: defaultdict(set))
    """What its shape is compared with, on the way to a branch."""
    branching: set[str] = field(default_factory=set)
    """Those whose contents decide a branch."""


def find_conditions(graph: ir.Graph, env: ShapeEnv) -> Conditions:
    nodes = list(graph.all_nodes())
    owners = {body: node for node in nodes for body in bodies(node)}
    flags = [node.inputs[0] for node in nodes if is_operator(node, "If")]
    deciding = _upstream(flags, owners)
    found = Conditions(branching={name_of(v) for v in graph.inputs if (v, False) in deciding})
    for node in nodes:
        for compared, thresholds in _comparisons(node, env):
            decides = (node.outputs[0], False) in deciding
            if not decides and not (compared in env and env[compared].elements <= _FEW):
                continue
            reads = _upstream([compared], owners)
            for value in graph.inputs:
                if (value, False) in reads:
                    found.contents[name_of(value)].update(thresholds)
                if (value, True) in reads and decides:
                    found.lengths[name_of(value)].update(thresholds)
    return found


def _comparisons(node: ir.Node, env: ShapeEnv) -> Iterator[tuple[ir.Value | None, list[float]]]:
    if not is_operator(node, *_COMPARISONS):
        return
    for compared, other in zip(node.inputs, reversed(node.inputs), strict=True):
        data = env[other].data if other in env else None
        if data is not None and data.dtype.kind in "fiu" and data.size <= _FEW:
            yield compared, data[np.isfinite(data)].tolist()


def _upstream(ends: Iterable[ir.Value | None], owners: Mapping[ir.Graph, ir.Node]) -> set[_Read]:
    found: set[_Read] = set()
    pending = [(value, False) for value in ends]
    while pending:
        value, measured = pending.pop()
        if value is None or (value, measured) in found:
            continue
        found.add((value, measured))
        if node := value.producer():
            returned = (output for body in bodies(node) for output in body.outputs)
            measured |= is_operator(node, "Shape", "Size")
            pending += ((each, measured) for each in (*node.inputs, *returned))
        elif value.graph is not None and value.graph in owners and value.is_graph_input():
            pending += ((each, measured) for each in owners[value.graph].inputs)
    return found
