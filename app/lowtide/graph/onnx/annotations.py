"""The shapes that a file declares for its inner values.

onnxruntime fuses nodes and reuses buffers by their symbolic dimensions, and fails on stale ones. So
a model is loaded without them, and gets back those that inference bears out.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from lowtide.graph.onnx.facts import Fact, Facts
from lowtide.graph.onnx.shapes import named_sizes
from lowtide.graph.onnx.structure import name_of, real_inputs

Annotations = Mapping[str, tuple[ir.DataType, ir.Shape]]


def declared_annotations(model: ir.Model) -> Annotations:
    return {
        name_of(value): (value.type.dtype, value.shape)
        for node in model.graph
        for value in node.outputs
        if isinstance(value.type, ir.TensorType) and value.shape is not None
    }


def borne_out(model: ir.Model, declared: Annotations, probes: Sequence[Facts]) -> Annotations:
    """Those with a fact in the first probe, which no probe contradicts."""
    stale: set[str] = set()
    for facts in probes:
        stale |= _contradicted(model, declared, {name_of(v): fact for v, fact in facts.items()})
    known = set(map(name_of, probes[0]))
    return {name: each for name, each in declared.items() if name in known and name not in stale}


def annotate(model: ir.Model, annotations: Annotations) -> None:
    for node in model.graph:
        for value in node.outputs:
            if value.type is None and (found := annotations.get(name_of(value))):
                value.type, value.shape = ir.TensorType(found[0]), found[1].copy()


def _contradicted(model: ir.Model, declared: Annotations, facts: Mapping[str, Fact]) -> set[str]:
    """A symbol has the size that the inputs give it or, failing that, one size everywhere."""
    given = named_sizes({v: facts[name_of(v)] for v in real_inputs(model) if name_of(v) in facts})
    stale = set()
    bearers: defaultdict[str, defaultdict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, (dtype, shape) in declared.items():
        if (fact := facts.get(name)) is None:
            continue
        if (dtype, len(shape)) != (fact.dtype, fact.rank):
            stale.add(name)
            continue
        for dimension, size in zip(shape, fact.shape, strict=True):
            if isinstance(dimension, int):
                stale.update([name] if dimension != size else ())
            elif dimension.value in given:
                stale.update([name] if given[dimension.value] != size else ())
            elif dimension.value:
                bearers[dimension.value][size].add(name)
    return stale.union(*(names for by in bearers.values() if len(by) > 1 for names in by.values()))
