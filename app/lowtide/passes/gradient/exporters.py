"""Signs that an exporter has changed a model's weights in ways that only inference can ignore."""

import re

import onnx_ir as ir

from lowtide.contract.wording import listing
from lowtide.graph.onnx.structure import name_of

_EXPORTERS_NAME = re.compile(r"val_\d+|onnx::\w+_\d+")


def export_warnings(forward: ir.Graph, trained: set[str]) -> list[str]:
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
