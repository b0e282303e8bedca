"""The shapes that a file declares for its inner values.

onnxruntime fuses nodes and reuses buffers by their symbolic dimensions, and fails on stale ones. So
a model is loaded without them, and gets back those that its symbolic shapes bear out.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, starmap

import onnx_ir as ir

from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.symbolic import Dim, SymbolicEnv, SymbolicTensor

Annotations = Mapping[str, tuple[ir.DataType, ir.Shape]]


def declared_annotations(model: ir.Model) -> Annotations:
    return {
        name_of(value): (value.type.dtype, value.shape)
        for node in model.graph
        for value in node.outputs
        if isinstance(value.type, ir.TensorType) and value.shape is not None
    }


def annotate(model: ir.Model, annotations: Annotations) -> None:
    for node in model.graph:
        for value in node.outputs:
            if value.type is None and (found := annotations.get(name_of(value))):
                value.type, value.shape = ir.TensorType(found[0]), found[1].copy()


def borne_out(model: ir.Model, declared: Annotations, shapes: SymbolicEnv) -> Annotations:
    """A name must stand for a size that an input gives it or, failing that, for one everywhere."""
    given: defaultdict[str, set[Dim]] = defaultdict(set)
    for value in filter(shapes.__contains__, model.graph.inputs):
        for name, dim in _named(value.shape or (), shapes[value].shape):
            given[name].add(dim)
    found = {name_of(value): tensor for value, tensor in shapes.items()}
    fitting = {
        name: list(_named(shape, found[name].shape))
        for name, (dtype, shape) in declared.items()
        if name in found and _fits(dtype, shape, found[name])
    }
    meant: defaultdict[str, set[Dim]] = defaultdict(set)
    for name, dim in chain.from_iterable(fitting.values()):
        meant[name].add(dim)

    def is_right(name: str, dim: Dim) -> bool:
        return dim in given[name] if name in given else len(meant[name]) == 1

    return {name: declared[name] for name, axes in fitting.items() if all(starmap(is_right, axes))}


def _fits(dtype: ir.DataType, shape: ir.Shape, tensor: SymbolicTensor) -> bool:
    return (dtype, len(shape)) == (tensor.dtype, len(tensor.shape)) and all(
        size == dim for size, dim in zip(shape, tensor.shape, strict=True) if isinstance(size, int)
    )


def _named(shape: Iterable[int | ir.SymbolicDim], dims: Iterable[Dim]) -> Iterator[tuple[str, Dim]]:
    for size, dim in zip(shape, dims, strict=False):
        if isinstance(size, ir.SymbolicDim) and size.value:
            yield size.value, dim
