"""Fingerprints of models: hashes that are equal for models that differ only in names and weights.

One walk describes the nodes in order, with numbers in place of names. Its policy says what counts
of each constant, and so what "weights" means. No large tensor is ever read.
"""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import NamedTuple

import onnx_ir as ir

from lowtide.graph.fingerprint import Numbering, digest
from lowtide.graph.onnx.operators import all_nodes, constant_tensor, is_constant, is_standard
from lowtide.graph.onnx.structure import bodies, graphs_within
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.onnx.traits import Trait, has_trait

_MOST_READ_ELEMENTS = 1024
_MOST_SMALL_ELEMENTS = 64
_SETTING_TYPES = frozenset({ir.DataType.INT64, ir.DataType.BOOL})
"""The types of axes, indices and switches. Training changes no tensor of these types."""


_FIRST, _AFTER_FIRST = slice(1), slice(1, None)
_DECIDING_INPUTS: Mapping[str, slice] = {
    "Dropout": slice(2, 3),
    "Loop": slice(2),
    "MelWeightMatrix": slice(2),
    "NonMaxSuppression": slice(2, None),
    "OneHot": slice(1, 2),
    "Pad": slice(1, None, 2),
    "Range": slice(3),
    "STFT": slice(1, None, 2),
    **dict.fromkeys(["ConstantOfShape", "If"], _FIRST),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], _FIRST),
    **dict.fromkeys(["Expand", "Reshape", "Resize", "Tile", "Upsample"], _AFTER_FIRST),
    **dict.fromkeys(["CumSum", "DFT", "Slice", "Split", "SplitToSequence", "TopK"], _AFTER_FIRST),
}


class _Policy(NamedTuple):
    reads: Callable[[ir.TensorProtocol, ir.Value | None], bool]
    """Whether the contents count, of a constant value's tensor or (with None) an attribute's."""
    tracks_sharing: bool
    """Whether reading one constant twice differs from reading two that look alike."""


def model_hash(model: ir.Model, env: ShapeEnv) -> str:
    """Equal for all checkpoints of one model, at the sizes that `env` is for.

    Only the constants that decide shapes or control flow count. Sharing does not, because equal
    weights get merged, so it depends on their values.
    """
    deciding = _deciding_values(model, env)

    def reads(tensor: ir.TensorProtocol, value: ir.Value | None) -> bool:
        is_setting = value is None or value in deciding or tensor.dtype in _SETTING_TYPES
        return is_setting and tensor.size <= _MOST_READ_ELEMENTS

    return _hash(model, env, _Policy(reads, tracks_sharing=False))


def subgraph_hash(model: ir.Model) -> str:
    """Equal for models that differ only in names and large weights, such as two layers of one.

    The shapes that the inputs declare count, and so does every small constant.
    """
    policy = _Policy(lambda tensor, _: tensor.size <= _MOST_SMALL_ELEMENTS, tracks_sharing=True)
    return _hash(model, {}, policy)


def _hash(model: ir.Model, env: ShapeEnv, policy: _Policy) -> str:
    walk = _Walk(model, env, policy)
    rows: list[object] = [model.ir_version, dict(model.opset_imports), walk.graph(model.graph)]
    # A function may call others, which join the list as it is walked.
    rows += map(walk.function, walk.called)
    return digest(rows)


class _Walk:
    def __init__(self, model: ir.Model, env: ShapeEnv, policy: _Policy) -> None:
        self._model, self._env, self._policy = model, env, policy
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
        """A constant is described wherever it is read, so its place in the file does not count."""
        if value is None:
            return None
        if (node := value.producer()) and is_constant(node):
            stored = self._constant(next(iter(node.attributes.values())), value)
        elif value.const_value is not None and value.is_initializer():
            stored = self._tensor(value.const_value, value)
        else:
            return self._values[value]
        has_identity = self._policy.tracks_sharing or value.is_graph_input()
        return (self._values[value], stored) if has_identity else stored

    def _constant(self, attribute: ir.Attr, value: ir.Value) -> object:
        tensor = None if attribute.is_ref() else constant_tensor(attribute.name, attribute)
        return self._attribute(attribute) if tensor is None else self._tensor(tensor, value)

    def _attribute(self, attribute: ir.Attr) -> object:
        if attribute.is_ref():
            return {"parameter": attribute.ref_attr_name}
        items = attribute.value if isinstance(attribute.value, list | tuple) else [attribute.value]
        return attribute.type.name, list(map(self._item, items))

    def _item(self, item: object) -> object:
        if isinstance(item, ir.Graph):
            return self.graph(item)
        return self._tensor(item, None) if isinstance(item, ir.TensorProtocol) else repr(item)

    def _tensor(self, tensor: ir.TensorProtocol, value: ir.Value | None) -> object:
        contents = repr(tensor.numpy().tolist()) if self._policy.reads(tensor, value) else None
        return tensor.dtype.name, tensor.shape.numpy(), contents


def _deciding_values(model: ir.Model, env: ShapeEnv) -> set[ir.Value]:
    """The values that shapes and branch conditions are computed from.

    The search stops at floats that depend on an input's contents. So a threshold that a branch
    compares with counts, and the weights behind the number that it is compared to do not.
    """
    from_data = _from_data(model)
    arguments = _arguments(model)
    pending = [value for node in all_nodes(model) for value in _deciding_inputs(node)]
    found: set[ir.Value] = set()
    while pending:
        value = pending.pop()
        if value is None or value in found:
            continue
        found.add(value)
        pending += arguments.get(value, ())
        info, node = env.get(value), value.producer()
        is_data = value in from_data and (info is None or info.dtype.is_floating_point())
        if node and not is_data and not has_trait(node, Trait.READS_ONLY_SHAPE):
            pending += node.inputs
    return found


def _deciding_inputs(node: ir.Node) -> Iterator[ir.Value | None]:
    if is_standard(node) and node.op_type in _DECIDING_INPUTS:
        yield from node.inputs[_DECIDING_INPUTS[node.op_type]]
        if node.op_type == "Loop":
            yield from (output for body in bodies(node) for output in body.outputs[:1])


def _from_data(model: ir.Model) -> Set[ir.Value]:
    """The values that depend on the contents of an input, of the model or of a body."""
    found: set[ir.Value] = set()
    for graph in graphs_within(model.graph):
        found.update(value for value in graph.inputs if not value.is_initializer())
        for node in graph:
            reads_data = not has_trait(node, Trait.READS_ONLY_SHAPE) and not found.isdisjoint(
                node.inputs
            )
            if reads_data or bodies(node):
                found.update(node.outputs)
    return found


def _arguments(model: ir.Model) -> Mapping[ir.Value, list[ir.Value | None]]:
    """For each parameter of a function, what its calls pass."""
    passed: dict[ir.Value, list[ir.Value | None]] = {}
    for node in all_nodes(model):
        if function := model.functions.get(node.op_identifier()):
            for parameter, value in zip(function.inputs, node.inputs, strict=False):
                passed.setdefault(parameter, []).append(value)
    return passed
