"""The weights that a stage must hold for each of its nodes."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field

import onnx_ir as ir

from lowtide.graph.onnx.calls import called_functions
from lowtide.graph.onnx.operators import reads, with_nested
from lowtide.graph.onnx.structure import bodies, name_of
from lowtide.graph.onnx.tensor_info import TensorInfo


@dataclass(frozen=True)
class Weight:
    name: str
    size_bytes: int = field(compare=False)


class Holdings:
    """A constant that nodes compute stands for the stored tensors that it is computed from."""

    def __init__(self, model: ir.Model, constants: Set[ir.Value]) -> None:
        self._model = model
        self._behind = {
            value: frozenset(_stored([value])) for value in model.graph.initializers.values()
        }
        for node in model.graph:
            if made := [value for value in node.outputs if value in constants]:
                self._behind |= dict.fromkeys(made, self.of_node(node))

    def of_values(self, values: Iterable[ir.Value]) -> frozenset[Weight]:
        return frozenset[Weight]().union(*(self._behind.get(value, ()) for value in values))

    def of_node(self, node: ir.Node) -> frozenset[Weight]:
        """Those that it reads, and those in its attributes, its bodies and its functions."""
        called = (each for function in called_functions(self._model, [node]) for each in function)
        inside = (inner for each in (node, *called) for inner in with_nested(each))
        return self.of_values(reads(node)).union(*map(_carried, inside))


def _carried(node: ir.Node) -> Iterator[Weight]:
    for body in bodies(node):
        yield from _stored(body.initializers.values())
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
            is_output = node.op_type == "Constant"
            label = name_of(node.outputs[0]) if is_output else f"{node.name}.{name}"
            yield _weight(label, attribute.as_tensor())


def _stored(values: Iterable[ir.Value]) -> Iterator[Weight]:
    return (_weight(name_of(v), v.const_value) for v in values if v.const_value is not None)


def _weight(name: str, tensor: ir.TensorProtocol) -> Weight:
    return Weight(name, TensorInfo(tensor.dtype, tuple(tensor.shape.numpy())).nbytes)
