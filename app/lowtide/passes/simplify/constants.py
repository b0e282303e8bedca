"""Tells which of a model's stored constants are equal, and stores those once."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.defaults import GRADIENT_SUFFIX
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import is_constant
from lowtide.graph.onnx.structure import graphs_within, name_of
from lowtide.graph.onnx.tensor_info import Array
from lowtide.passes.edits import discard

_HEAD_BYTES = 256
_BLOCK_BYTES = 1 << 20
_MOST_UNPACKED_BYTES = 1 << 16


class Constants:
    """Tells a model's constants from the weights that its user may change."""

    def __init__(self, model: ir.Model) -> None:
        outputs = set(map(name_of, model.graph.outputs))
        self._trained = {
            weight
            for name, weight in model.graph.initializers.items()
            if name + GRADIENT_SUFFIX in outputs
        }
        self._classes: dict[ir.Value, Hashable] = {}
        self._alike: defaultdict[Hashable, list[ir.TensorProtocol]] = defaultdict(list)

    def is_replaceable(self, weight: ir.Value) -> bool:
        """A caller may override it, or has asked for its gradient in order to update it."""
        return weight.is_graph_input() or weight in self._trained

    def tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        if (node := value.producer()) is None:
            return None if self.is_replaceable(value) else value.const_value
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
