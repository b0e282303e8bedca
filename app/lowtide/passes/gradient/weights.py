"""Which initializers are trained when the user names none.

An exporter's record of its parameters decides. Without one, an initializer is a weight unless its
place in the graph or its values plainly say that it is fixed.
"""

import re
from collections.abc import Iterable, Mapping

import numpy as np
import onnx_ir as ir

from lowtide.contract.results import TrainedWeights
from lowtide.contract.wording import listing
from lowtide.graph.onnx.operators import is_operator
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import Array

_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
_SIGNATURE_ENTRY = re.compile(r"\b(PARAMETER|BUFFER|CONSTANT_TENSOR)\b[^\n]*?target='([^']*)'")

_SETTINGS: Mapping[str, tuple[int, ...]] = {
    "Attention": (3,),
    "BatchNormalization": (3, 4),
    "Clip": (1, 2),
    "Dropout": (1,),
    "NegativeLogLikelihoodLoss": (2,),
    "Pad": (2,),
    "Pow": (1,),
    "Resize": (1, 2),
    "RotaryEmbedding": (1, 2),
    "SoftmaxCrossEntropyLoss": (2,),
}
"""The inputs at which an initializer is a statistic or a setting."""

_LAYERS = """
    BatchNormalization Conv ConvTranspose Gemm GroupNormalization InstanceNormalization
    LayerNormalization MatMul PRelu RMSNormalization
    """.split()  # noqa: SIM905
"""These learn their operands, which may well start as an identity or in another regular form."""

_MASKING = -1e4
"""Exporters add this, or less, to a score that is to be hidden."""
_LEAST_TERMS = 4
_MOST_TESTED_TERMS = 32

_EXPORTERS_NAME = re.compile(r"val_\d+|onnx::\w+_\d+")


def split_weights(graph: ir.Graph, candidates: Iterable[ir.Value]) -> TrainedWeights:
    entries = _SIGNATURE_ENTRY.findall(graph.metadata_props.get(_SIGNATURE, ""))
    kinds = {name: kind for kind, name in entries}

    def why_fixed(value: ir.Value) -> str | None:
        if recorded := _recorded_kinds(value, kinds):
            return None if "PARAMETER" in recorded else "exported as no parameter"
        return _why_plainly_fixed(value)

    reasons = {name_of(value): why_fixed(value) for value in candidates}
    return TrainedWeights(
        trained=[name for name, reason in reasons.items() if reason is None],
        left_out={name: reason for name, reason in reasons.items() if reason},
    )


def _recorded_kinds(value: ir.Value, kinds: Mapping[str, str]) -> set[str]:
    """The kinds that the exporter recorded for the value, or for those it was folded from."""
    if kind := value.metadata_props.get(_KIND) or kinds.get(name_of(value)):
        return {kind}
    origins = re.findall(r"'([^']*)'", value.metadata_props.get(_FOLDED_FROM, "") if kinds else "")
    return {kinds.get(name, "CONSTANT_TENSOR") for name in origins}


def _why_plainly_fixed(value: ir.Value) -> str | None:
    assert value.const_value is not None
    if not value.const_value.shape.rank():  # Exporters store a formula's constants so.
        return "a scalar"
    if any(index in _SETTINGS.get(node.op_type, ()) for node, index in value.uses()):
        return "a setting or a statistic"
    if not (data := value.const_value.numpy().squeeze()).size:
        return None
    if any(is_operator(node, *_LAYERS) for node in _readers(value)):
        return "a mask" if _is_triangular(data) else None
    is_bias = data.ndim == 1 and all(is_operator(node, "Add") for node in _readers(value))
    if _is_mask(data, is_bias):
        return "a mask"
    return "a table" if _is_table(data) else None


def _readers(value: ir.Value) -> list[ir.Node]:
    """Exporters may cast or transpose a weight on its way to its layer."""
    return [
        reader
        for node in value.consumers()
        for reader in (
            _readers(node.outputs[0])
            if is_operator(node, "Cast", "Identity", "Transpose")
            else [node]
        )
    ]


def _is_triangular(data: Array) -> bool:
    if data.ndim != 2 or min(data.shape) < 3 or data[0, -1] + data[-1, 0] != 1:
        return False
    lower = data if data[-1, 0] else data.T
    return any(np.array_equal(lower, np.tril(np.ones(lower.shape), k)) for k in (0, -1))


def _is_mask(data: Array, is_bias: bool) -> bool:
    """It hides scores, or it is zero in places and one other number in the rest.

    A bias may start as zeros and ones, as a forget gate's does.
    """
    low, high = float(data.min()), float(data.max())
    if low <= _MASKING or high == np.inf:
        return True
    if low == high or 0 not in (low, high) or (is_bias and low == 0):
        return False
    return bool(((data == low) | (data == high)).all())


def _is_table(data: Array) -> bool:
    """Whether it is a function of positions, judging by one corner."""
    tolerance = 1e-4 if data.itemsize >= 4 else 2e-2
    rows = data[(slice(_MOST_TESTED_TERMS),) * (data.ndim - 1)].astype(np.float64)
    corner = rows[..., :_MOST_TESTED_TERMS] if data.ndim else rows
    return (
        any(_is_recurrent(np.moveaxis(corner, axis, 0), tolerance) for axis in range(data.ndim))
        or _pairs_sines_with_cosines(rows, tolerance)
        or _depends_on_distance(corner)
    )


def _is_recurrent(terms: Array, tolerance: float) -> bool:
    """Sinusoids, ramps and geometric series all have x[t - 1] + x[t + 1] = c * x[t]."""
    if len(terms) < _LEAST_TERMS or not (spread := np.ptp(terms, axis=0).max()):
        return False
    middle, sides = terms[1:-1], terms[:-2] + terms[2:]
    factors = (middle * sides).sum(0) / np.maximum((middle * middle).sum(0), np.finfo(float).tiny)
    return bool(np.abs(sides - factors * middle).max() <= tolerance * spread)


def _pairs_sines_with_cosines(rows: Array, tolerance: float) -> bool:
    """Whether each row's mean square is a half, as a sinusoidal table's is. Padding is zero."""
    if rows.ndim != 2 or len(rows) < _LEAST_TERMS or np.abs(rows).max() > 1:
        return False
    squares = np.square(rows[rows.any(axis=1)]).mean(axis=1)
    return len(squares) > 1 and np.allclose(squares, 0.5, rtol=0, atol=tolerance)


def _depends_on_distance(corner: Array) -> bool:
    """It is the same along each diagonal, as a bias for relative positions is."""
    if corner.ndim < 2 or min(corner.shape[-2:]) < 3 or not np.ptp(corner, axis=-1).any():
        return False
    return np.array_equal(corner[..., 1:, 1:], corner[..., :-1, :-1])


def export_warnings(forward: ir.Graph, trained: set[str]) -> list[str]:
    """Signs that an exporter changed the weights in ways that only inference can ignore."""
    weights = [value for name, value in forward.initializers.items() if name in trained]
    signs = {
        "merged equal weights, which now train as one": [*filter(_looks_merged, weights)],
        "folded weights or constants into tensors of its own, which count as weights": [
            value for value in weights if _EXPORTERS_NAME.fullmatch(name_of(value))
        ],
    }
    return [
        f"The exporter seems to have {change}: {listing([*map(name_of, values)])}. Export with "
        "its optimizations off: for PyTorch, with dynamo=True and optimize=False."
        for change, values in signs.items()
        if values
    ]


def _looks_merged(weight: ir.Value) -> bool:
    """Norms and biases all start as ones or zeros, and nobody ties those on purpose."""
    if len(weight.consumers()) < 2 or weight.const_value is None:
        return False
    data = weight.const_value.numpy()
    return data.size > 1 and bool(data.min() == data.max())
