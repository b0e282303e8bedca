"""The operators' kernels, written once for numpy and CuPy.

Each module here enters its operators in the table `KERNELS` when it is imported.
"""

import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import is_standard
from lowtide.graph.onnx.schemas import is_legacy
from lowtide.runtime.kernels.call import KERNELS, Array, Call, Kernel, Unsupported
from lowtide.runtime.kernels.fallback import fallback_kernel


@cache
def native_kernels() -> Mapping[str, Kernel]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return KERNELS


def kernel_for(node: ir.Node, opset: int) -> Kernel:
    is_covered = is_standard(node) and not is_legacy(node.op_type, node.attributes, opset)
    return native_kernels().get(node.op_type, fallback_kernel) if is_covered else fallback_kernel


def as_results(returned: Any) -> Sequence[Array]:
    return returned if isinstance(returned, tuple | list) else (returned,)


def run_alone(call: Call) -> list[Array]:
    """For a node that no executor has bound: by its kernel or, failing that, the fallback."""
    try:
        return list(as_results(kernel_for(call.node, call.opset)(call)))
    except Unsupported:
        return fallback_kernel(call)


def evaluate(
    node: ir.Node,
    inputs: Sequence[Array | None],
    *,
    opset: int,
    rng: np.random.Generator | None = None,
) -> list[Array]:
    """One node on the CPU, outside any arena. A result may be a view of an input."""
    operands = [x if x is None or isinstance(x, list) else np.asarray(x) for x in inputs]
    with np.errstate(all="ignore"):
        results = run_alone(Call(np, node, opset, operands, rng=rng))
    return [np.asarray(x) if isinstance(x, np.generic) else x for x in results[: len(node.outputs)]]
