"""A model's structural hash: equal for checkpoints that differ only in names and weights.

One walk in the order of the nodes, which reads no tensor but small ones that are no weights.
"""

from collections.abc import Iterator

import onnx_ir as ir

from lowtide.graph.hashing import Numbering, digest
from lowtide.graph.onnx.deciding import deciding_values
from lowtide.graph.onnx.operators import is_constant
from lowtide.graph.onnx.tensor_info import ShapeEnv

_MOST_READ_ELEMENTS = 1024
_SETTING_TYPES = frozenset({ir.DataType.INT64, ir.DataType.BOOL})
"""Of axes, indices and switches. Training changes no tensor of these types."""

_HELD_TYPES = {
    "value": None,
    "value_float": ir.DataType.FLOAT,
    "value_floats": ir.DataType.FLOAT,
    "value_int": ir.DataType.INT64,
    "value_ints": ir.DataType.INT64,
}
"""By a Constant node's attribute. A tensor knows its own."""


def model_hash(model: ir.Model, env: ShapeEnv) -> str:
    """At the sizes that `env` is for."""
    walk = _Walk(model, env)
    rows: list[object] = [model.ir_version, dict(model.opset_imports), walk.graph(model.graph)]
    # A function may call others, which join the list as it is walked.
    rows += map(walk.function, walk.called)
    return digest(rows)


class _Walk:
    def __init__(self, model: ir.Model, env: ShapeEnv) -> None:
        self._model, self._env = model, env
        self._deciding = deciding_values(model, env)
        self._values, self._dimensions, self._functions = Numbering(), Numbering(), Numbering()
        self.called: list[ir.Function] = []

    def graph(self, graph: ir.Graph) -> object:
        inputs = [self._declared(value) for value in graph.inputs]
        nodes = [self._node(node) for node in graph if not is_constant(node)]
        return inputs, nodes, [(self._read(value), self._type(value)) for value in graph.outputs]

    def function(self, function: ir.Function) -> object:
        defaults = {name: self._attribute(each) for name, each in function.attributes.items()}
        return dict(function.opset_imports), defaults, self.graph(function.graph)

    def _node(self, node: ir.Node) -> object:
        attributes = {name: self._attribute(each) for name, each in node.attributes.items()}
        made = [self._made(value) if value.name else None for value in node.outputs]
        return self._operator(node), list(map(self._read, node.inputs)), attributes, made

    def _operator(self, node: ir.Node) -> object:
        if (function := self._model.functions.get(identifier := node.op_identifier())) is None:
            return identifier
        if identifier not in self._functions:
            self.called.append(function)
        return self._functions[identifier]

    def _made(self, value: ir.Value) -> object:
        info = self._env.get(value)
        return self._values[value], info and info.form

    def _declared(self, value: ir.Value) -> object:
        return self._made(value), self._type(value)

    def _type(self, value: ir.Value) -> object:
        sizes = [
            size if isinstance(size, int) else [size.value and self._dimensions[size.value]]
            for size in value.shape or ()
        ]
        return str(value.type), sizes

    def _read(self, value: ir.Value | None) -> object:
        """A constant is described wherever it is read, and has no number.

        Whether two are one may rest on their values: equal weights get merged.
        """
        if value is None:
            return None
        node, decides = value.producer(), value in self._deciding
        if node and is_constant(node):
            return self._constant(next(iter(node.attributes.values())), decides)
        if value.const_value is not None and value.is_initializer():
            stored = _tensor(value.const_value, decides)
            return (self._values[value], stored) if value.is_graph_input() else stored
        return self._values[value]

    def _constant(self, attribute: ir.Attr, decides: bool) -> object:
        if attribute.is_ref() or attribute.name not in _HELD_TYPES:
            return self._attribute(attribute)
        dtype = _HELD_TYPES[attribute.name]
        return _tensor(ir.tensor(attribute.value, dtype) if dtype else attribute.value, decides)

    def _attribute(self, attribute: ir.Attr) -> object:
        if attribute.is_ref():
            return {"parameter": attribute.ref_attr_name}
        return attribute.type.name, list(map(self._item, _items(attribute)))

    def _item(self, item: object) -> object:
        if isinstance(item, ir.Graph):
            return self.graph(item)
        return _tensor(item, decides=True) if isinstance(item, ir.TensorProtocol) else repr(item)


def _items(attribute: ir.Attr) -> Iterator[object]:
    is_many = isinstance(attribute.value, list | tuple)
    return iter(attribute.value if is_many else [attribute.value])


def _tensor(tensor: ir.TensorProtocol, decides: bool) -> object:
    is_read = (decides or tensor.dtype in _SETTING_TYPES) and tensor.size <= _MOST_READ_ELEMENTS
    contents = repr(tensor.numpy().tolist()) if is_read else None
    return tensor.dtype.name, tensor.shape.numpy(), contents
