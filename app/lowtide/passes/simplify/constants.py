"""A model's constants: folds the nodes that compute on them alone, and stores equal ones once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.defaults import GRADIENT_SUFFIX
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.folding import RULES
from lowtide.graph.onnx.inference import infer_operator
from lowtide.graph.onnx.operators import draws_numbers, is_constant, is_standard
from lowtide.graph.onnx.schemas import Known, Operator
from lowtide.graph.onnx.structure import bodies, graphs_within, name_of
from lowtide.graph.onnx.tensor_info import Array, ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import Trait
from lowtide.passes.edits import discard

_HEAD_BYTES = 256
_BLOCK_BYTES = 1 << 20
_MOST_UNPACKED_BYTES = 1 << 16


class Constants:
    """Tells a model's constants from the weights that its user may change."""

    def __init__(self, model: ir.Model) -> None:
        outputs = set(map(name_of, model.graph.outputs))
        self.trained = {
            weight
            for name, weight in model.graph.initializers.items()
            if name + GRADIENT_SUFFIX in outputs
        }
        """The weights whose gradients the caller has asked for, in order to update them."""
        self._classes: dict[ir.Value, Hashable] = {}
        self._alike: defaultdict[Hashable, list[ir.TensorProtocol]] = defaultdict(list)

    def tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        if (node := value.producer()) is None:
            return None if value.is_graph_input() or value in self.trained else value.const_value
        if not is_constant(node):
            return None
        return ir.convenience.get_const_tensor(value)

    def form(self, value: ir.Value) -> Hashable:
        """A key that is equal for constants of one type and shape, and unique for other values."""
        tensor = self.tensor(value)
        return value if tensor is None else (tensor.dtype, tensor.shape.numpy())

    def contents(self, value: ir.Value) -> Hashable:
        """A key that is equal for constants that also have the same bits."""
        if value not in self._classes:
            if (tensor := self.tensor(value)) is None or not _is_comparable(tensor):
                return value
            self._classes[value] = self._class(tensor)
        return self._classes[value]

    def _class(self, tensor: ir.TensorProtocol) -> Hashable:
        """Weights that differ mostly do so at once, so little more than their heads is read."""
        head = tensor.dtype, tensor.shape.numpy(), _bytes(tensor)[:_HEAD_BYTES].tobytes()
        alike = self._alike[head]
        place = next((at for at, other in enumerate(alike) if _same(tensor, other)), len(alike))
        if place == len(alike):
            alike.append(tensor)
        return head, place


def _is_comparable(tensor: ir.TensorProtocol) -> bool:
    if tensor.dtype == ir.DataType.STRING:
        return False
    return tensor.dtype.bitwidth >= 8 or tensor.nbytes <= _MOST_UNPACKED_BYTES


def _bytes(tensor: ir.TensorProtocol) -> Array:
    return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8)


def _same(one: ir.TensorProtocol, other: ir.TensorProtocol) -> bool:
    """Compares two tensors whose first bytes are known to be equal."""
    if one is other or one.size * one.dtype.numpy().itemsize <= _HEAD_BYTES:
        return True
    a, b = _bytes(one), _bytes(other)
    blocks = (slice(start, start + _BLOCK_BYTES) for start in range(0, a.size, _BLOCK_BYTES))
    return all(np.array_equal(a[block], b[block]) for block in blocks)


def without_duplicate_weights(model: OnnxModel) -> tuple[OnnxModel, dict[str, str]]:
    """A clone that stores equal weights once, and the name that replaces each dropped weight's.

    Which weights are equal changes from one checkpoint to the next, so this runs last. Every node
    then reads the same bits as before.
    """
    model = clone_model(model)
    constants, originals = Constants(model.ir), {}
    for graph in list(graphs_within(model.ir.graph)):
        for copy, original in list(_duplicates(graph, constants)):
            copy.replace_all_uses_with(original)
            originals[name_of(copy)] = name_of(original)
            if node := copy.producer():
                discard(node)
            else:
                del graph.initializers[name_of(copy)]
    return model, originals


def _duplicates(graph: ir.Graph, constants: Constants) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Pairs of equal weights within one graph, since fusions look only in a node's own graph."""
    values = [*graph.initializers.values(), *(n.outputs[0] for n in graph if is_constant(n))]
    forms = {value: constants.form(value) for value in values if not value.is_graph_output()}
    counts = Counter(forms.values())
    first: dict[Hashable, ir.Value] = {}
    for value, form in forms.items():
        if counts[form] > 1 and first.setdefault(constants.contents(value), value) is not value:
            yield value, first[constants.contents(value)]


_NODE_BYTES = 64
"""About what a node takes in a file, so a result of this size never makes the file larger."""

_QUANTIZING = {"DequantizeLinear", "DynamicQuantizeLinear", "QuantizeLinear"}
_CASTS = {"Cast", "CastLike"}
_DEFERRED = {
    *Trait.VIEW.op_types,
    "Add",
    "Cast",
    "Concat",
    "Mul",
    "Neg",
    "Slice",
    "Sub",
    "Transpose",
}
_DEFERRED_FOR_FLOATS = {"Div", "Reciprocal", "Sqrt"}
"""With `_DEFERRED`, those that can't fail once their shapes fit."""


def proven_env(node: ir.Node, env: ShapeEnv, opset: int) -> Known:
    """What is proven of the node's results. Nothing is of control flow or custom operators."""
    inputs = _given(node, env)
    if not is_standard(node) or bodies(node) or inputs.count(None) > node.inputs.count(None):
        return ()
    wanted = tuple(bool(value.name) for value in node.outputs)
    operator = Operator("", node.op_type, opset, node.attributes, wanted)
    folds = not draws_numbers(node) and node.op_type not in _QUANTIZING
    with np.errstate(all="ignore"):
        results = infer_operator(operator, inputs, fold=folds)
    if _unpacks(node, inputs, results):
        return [info and TensorInfo(info.dtype, info.shape) for info in results]
    return results


def folded(node: ir.Node, env: ShapeEnv, constants: Constants) -> list[ir.TensorProtocol] | None:
    """A tensor for each output, if the node is constant and folding does not grow the file."""
    results = [info for value in node.outputs if (info := env.get(value)) and _is_plain(info)]
    if is_constant(node) or len(results) < len(node.outputs):
        return None
    is_known = all(info.data is not None for info in results)
    is_deferred = not (is_known or _unpacks(node, _given(node, env), results))
    later = deferred(node, env, constants) if is_deferred else None
    if not is_known and later is None:
        return None
    added_bytes = sum(info.nbytes for info in results) - _NODE_BYTES
    if added_bytes > 0 and added_bytes > _freed_bytes(node, constants):
        return None
    if later is not None:
        return [later]
    return [ir.Tensor(np.array(info.data, order="C"), info.dtype) for info in results]


def _given(node: ir.Node, env: ShapeEnv) -> Known:
    return [env.get(value) if value else None for value in node.inputs]


def _unpacks(node: ir.Node, inputs: Known, results: Known) -> bool:
    """Whether it widens a weight that was made narrow on purpose, as to fp16 or int8."""
    given, made = inputs[0] if inputs else None, results[0] if results else None
    if node.op_type not in _CASTS or given is None or made is None:
        return False
    is_narrow = given.dtype != ir.DataType.BOOL and given.nbytes <= 2 * given.elements
    return not _is_plain(made) or (is_narrow and made.nbytes > given.nbytes)


def _is_plain(info: TensorInfo) -> bool:
    """Whether numpy has the type, and so rounds to it as a runtime would."""
    dtype = info.dtype.numpy()
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def _freed_bytes(node: ir.Node, constants: Constants) -> int:
    own = (
        constants.tensor(value)
        for value in set(filter(None, node.inputs))
        if value.graph is node.graph and not value.is_graph_output()
        if all(reader is node for reader in value.consumers())
    )
    return sum(t.nbytes for t in own if t is not None and t.dtype != ir.DataType.STRING)


def _can_defer(node: ir.Node, env: ShapeEnv, constants: Constants) -> bool:
    operands, result = list(filter(None, node.inputs)), env[node.outputs[0]]
    is_float = result.dtype.is_floating_point()
    return (
        (node.op_type in _DEFERRED or (is_float and node.op_type in _DEFERRED_FOR_FLOATS))
        and all(constants.tensor(value) is not None and _is_plain(env[value]) for value in operands)
        and _is_plain(result)
    )


def deferred(node: ir.Node, env: ShapeEnv, constants: Constants) -> ir.LazyTensor | None:
    """A large result is computed while it is written, so only one is in memory at a time."""
    if not _can_defer(node, env, constants):
        return None
    op_type, result = node.op_type, env[node.outputs[0]]
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    tensors = [constants.tensor(value) if value else None for value in node.inputs]

    def compute() -> ir.TensorProtocol:
        arrays = [None if tensor is None else tensor.numpy() for tensor in tensors]
        with np.errstate(all="ignore"):
            is_view = op_type in Trait.VIEW.op_types
            made = arrays[0] if is_view else RULES[op_type](attributes, *arrays)
            made = np.asarray(made, result.dtype.numpy(), order="C").reshape(result.shape)
        return ir.Tensor(made, result.dtype)

    return ir.LazyTensor(compute, result.dtype, ir.Shape(result.shape, frozen=True))
