"""Value numbering across models: values with one number are equal for every input.

A number stands for an operator, its version, its attributes and the numbers of its operands, or
for the contents of a constant. Names count only for inputs, and for nodes that may give another
result each time: random ones, and those that onnx does not know.
"""

import hashlib
from collections.abc import Callable, Hashable, Mapping

import numpy as np
import onnx_ir as ir

from lowtide.graph.fingerprint import Numbering
from lowtide.graph.onnx.operators import draws_numbers, is_constant, is_operator
from lowtide.graph.onnx.schemas import find_schema
from lowtide.graph.onnx.structure import is_weight, name_of
from lowtide.graph.onnx.tensor_info import Array

Override = Callable[[ir.Value, int], int]
"""Given the number of a value of the main graph, the one that it is to have."""


class ValueNumbers(dict[ir.Value, int]):
    """The number of each value, in all the models that were visited."""

    def __init__(self) -> None:
        super().__init__()
        self._table = Numbering()
        self._digests: dict[int, tuple[ir.TensorProtocol, Hashable]] = {}

    def visit(
        self,
        model: ir.Model,
        given: Mapping[str, int] | None = None,
        override: Override = lambda _, number: number,
    ) -> dict[str, int]:
        """Numbers a model's values, and returns its outputs'. `given` has some inputs', by name."""
        for value in model.graph.inputs:
            default = None if value.const_value is None else self._contents(value.const_value)
            own = self._table["input", value.name, default]
            self[value] = (given or {}).get(name_of(value), own)
        self._number(model.graph, model.opset_imports, 0, override)
        return {name_of(value): self[value] for value in model.graph.outputs}

    def of_array(self, array: Array) -> int:
        return self._table[self._contents(ir.tensor(array))]

    def _number(
        self, graph: ir.Graph, opsets: Mapping[str, int], depth: int, override: Override | None
    ) -> None:
        for value in filter(is_weight, graph.initializers.values()):
            assert value.const_value is not None
            self[value] = self._table[self._contents(value.const_value)]
        for node in graph:
            for value, number in zip(node.outputs, self._results(node, opsets, depth), strict=True):
                self[value] = override(value, number) if override else number

    def _results(self, node: ir.Node, opsets: Mapping[str, int], depth: int) -> list[int]:
        operands = tuple(None if value is None else self[value] for value in node.inputs)
        if is_operator(node, "Identity") and operands[0] is not None:
            return [operands[0]]
        tensor = ir.convenience.get_const_tensor(node.outputs[0]) if is_constant(node) else None
        if tensor is not None:
            return [self._table[self._contents(tensor)]]
        while operands and operands[-1] is None:
            operands = operands[:-1]
        schema = find_schema(node.domain, node.op_type, opsets.get(node.domain, 1))
        attributes = frozenset(
            (name, self._attribute(each, opsets, depth)) for name, each in node.attributes.items()
        )
        call = self._table[
            node.op_identifier(),
            schema and schema.since_version,
            node.name if schema is None or draws_numbers(node) else None,
            attributes,
            operands,
            len(node.outputs),
        ]
        return self._table.of((call, at) for at in range(len(node.outputs)))

    def _attribute(self, attribute: ir.Attr, opsets: Mapping[str, int], depth: int) -> Hashable:
        match attribute.type:
            case ir.AttributeType.TENSOR:
                return self._contents(attribute.as_tensor())
            case ir.AttributeType.GRAPH:
                return self._body(attribute.as_graph(), opsets, depth + 1)
            case ir.AttributeType.FLOAT | ir.AttributeType.FLOATS:  # As a file holds them.
                return np.array(attribute.value, np.float32).tobytes()
            case ir.AttributeType.INT | ir.AttributeType.INTS:
                return np.array(attribute.value, np.int64).tobytes()
            case ir.AttributeType.STRINGS:
                return tuple(attribute.value)
            case _:
                return repr(attribute.value)

    def _body(self, body: ir.Graph, opsets: Mapping[str, int], depth: int) -> Hashable:
        for at, value in enumerate(body.inputs):
            self[value] = self._table["parameter", depth, at]
        self._number(body, opsets, depth, None)
        return len(body.inputs), tuple(self[value] for value in body.outputs)

    def _contents(self, tensor: ir.TensorProtocol) -> Hashable:
        """Models share their weights, so each is read once. Holding it keeps its id its own."""
        if id(tensor) not in self._digests:
            is_text = tensor.dtype == ir.DataType.STRING
            data = repr(tensor.numpy().tolist()).encode() if is_text else tensor.tobytes()
            digest = tensor.dtype, tuple(tensor.shape.numpy()), hashlib.sha256(data).digest()
            self._digests[id(tensor)] = tensor, digest
        return self._digests[id(tensor)][1]
