"""How long an operator takes.

Time is dispatch, plus arithmetic, plus memory traffic. By FLOPs alone everything but a matrix
product looks free, and a solver reruns it without end. Only the ratios matter, and they come from
tables, not timings, so that one model always gives one cost graph.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils.flop_counter import flop_registry

from lowtide.graph.costs import Roofline
from lowtide.torch.decompositions import DROPOUT_MASK
from lowtide.torch.operators import (
    Composite,
    concrete,
    family,
    is_on_cpu,
    tensors_in,
    traced,
)

aten = torch.ops.aten

_CPU = Roofline(flop_rate=1e11, byte_rate=2e10, dispatch_time=5e-6)
_CPU_HALF = replace(_CPU, flop_rate=2e11)
_ACCELERATOR = Roofline(flop_rate=4e13, byte_rate=2e12, dispatch_time=8e-6)
_ACCELERATOR_HALF = replace(_ACCELERATOR, flop_rate=4e14)

# Kernels that take this many times as long as moving their bytes does.
_SLOWDOWNS: dict[object, int] = {
    aten._log_softmax: 2,
    aten._softmax: 2,
    aten.erf: 3,
    aten.gelu: 10,
    aten.gelu_backward: 5,
    aten.max_pool2d_with_indices: 10,
    aten.native_batch_norm_backward: 2,
    DROPOUT_MASK: 100,
    aten.native_dropout_backward: 2,
    aten.native_group_norm: 3,
    aten.native_layer_norm: 3,
    aten._native_batch_norm_legit_functional: 3,
    aten.tanh: 3,
}


def _attention_flops(query: Tensor, key: Tensor, *_: object, **__: object) -> int:
    return 4 * query.numel() * key.shape[-2]


def _attention_backward_flops(_: Tensor, query: Tensor, key: Tensor, *__: Any, **___: Any) -> int:
    return 10 * query.numel() * key.shape[-2]


_FLOPS: dict[object, Callable[..., int]] = {
    aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward_flops,
}


def device_of(node: fx.Node) -> Roofline:
    full, half = (_CPU, _CPU_HALF) if is_on_cpu(node) else (_ACCELERATOR, _ACCELERATOR_HALF)
    return half if any(tensor.element_size() <= 2 for tensor in tensors_in(traced(node))) else full


def seconds(node: fx.Node) -> float:
    if isinstance(node.target, Composite):
        return node.target.seconds
    tensors = tensors_in([traced(each) for each in (*node.all_input_nodes, node)])
    moved_bytes = sum(map(distinct_bytes, tensors))
    return device_of(node).time(_flops(node), moved_bytes * _SLOWDOWNS.get(family(node), 1))


def _flops(node: fx.Node) -> int:
    if not (rule := _FLOPS.get(family(node)) or flop_registry.get(family(node))):
        return 0
    args, kwargs = fx.map_arg((node.args, node.kwargs), traced)
    return concrete(rule(*args, **kwargs, out_val=traced(node)))


def distinct_bytes(tensor: Tensor) -> int:
    """A broadcast operand is read from cache."""
    total = tensor.element_size()
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        total *= concrete(size) if concrete(stride) else 1
    return total
