"""What a kernel allocates for itself while it runs, as measured on the CPU."""

from collections.abc import Callable

import torch
from torch import Tensor, fx

from lowtide.torch.decompositions import DROPOUT_MASK
from lowtide.torch.operators import (
    Composite,
    concrete,
    family,
    is_on_cpu,
    size_bytes,
    tensors_in,
    traced,
)

aten = torch.ops.aten

_CHANNEL_BLOCK = 16
_FEW_CHANNELS = 4


def scratch_bytes(node: fx.Node) -> int:
    """What the kernel holds at its own peak, besides its operands and results."""
    if isinstance(node.target, Composite):
        return node.target.scratch_bytes
    if not (rule := (_CPU_SCRATCH if is_on_cpu(node) else _ACCELERATOR_SCRATCH).get(family(node))):
        return 0
    return rule(traced(node), *fx.map_arg(node.args, traced))


def _blocked_bytes(image: Tensor) -> int:
    """oneDNN's copy in whole blocks of channels. It makes none of few channels, or of last ones."""
    channels = concrete(image.shape[1])
    if channels <= _FEW_CHANNELS or concrete(image.stride(1)) == 1:
        return 0
    return size_bytes(image) // channels * -(-channels // _CHANNEL_BLOCK) * _CHANNEL_BLOCK


def _convolution_scratch(result: Tensor, image: Tensor, weight: Tensor, *_: object) -> int:
    """The operands' copies are freed before the result is converted."""
    operands_bytes, blocked_bytes = (
        _blocked_bytes(image) + size_bytes(weight),
        _blocked_bytes(result),
    )
    return max(operands_bytes - min(blocked_bytes, size_bytes(result)), 0) + blocked_bytes


def _convolution_backward_scratch(
    results: list[Tensor | None],
    gradient: Tensor,
    image: Tensor,
    weight: Tensor,
    _: object,
    strides: list[int],
    *__: object,
) -> int:
    """With strides, the image's gradient is converted twice."""
    operands_bytes = _blocked_bytes(gradient) + _blocked_bytes(image) + size_bytes(weight)
    is_strided = results[0] is not None and max(strides) > 1
    return max(operands_bytes, 2 * _blocked_bytes(image) * is_strided)


def _layer_norm_scratch(_: object, *arguments: object) -> int:
    """It copies an operand whose elements are not in order."""
    rows = (each for each in tensors_in(arguments) if concrete(each.shape[-1]) > 1)
    return size_bytes([each for each in rows if concrete(each.stride(-1)) != 1])


def _batch_norm_backward_scratch(_: object, gradient: Tensor, *__: object) -> int:
    """It allocates the operand's gradient twice."""
    return size_bytes(gradient)


def _safe_softmax_scratch(result: Tensor, *_: object) -> int:
    """A mask of the scores that are minus infinity."""
    return concrete(result.numel())


def _attention_scratch(_: object, query: Tensor, key: Tensor, *__: object) -> int:
    """Each thread has a tile of scores."""
    queries, keys = concrete(query.shape[-2]), concrete(key.shape[-2])
    rows = 256 if queries >= 768 else 64 if queries >= 192 else 32
    return torch.get_num_threads() * min(rows, queries) * min(512, keys) * 4


def _attention_backward_scratch(_: object, gradient: Tensor, *operands: Tensor) -> int:
    return 2 * _attention_scratch(_, *operands)


def _product_scratch(result: Tensor, *operands: Tensor) -> int:
    """In bfloat16, each of oneDNN's threads packs its tiles, and sums one in float32."""
    if result.dtype != torch.bfloat16:
        return 0
    left = operands[-2]
    rows, depth = min(concrete(left.shape[-2]), 256), concrete(left.shape[-1])
    columns = min(concrete(result.shape[-1]), 64)
    transposed = rows * min(depth, 512) if concrete(left.stride(-1)) != 1 else 0
    packed = transposed + min(depth, 1024) * columns
    return torch.get_num_threads() * (2 * packed + 4 * rows * columns)


def _promotion_scratch(result: Tensor, *operands: object) -> int:
    """An elementwise kernel first converts each operand to the result's type."""
    others = (each for each in tensors_in(operands) if each.dtype != result.dtype)
    return sum(concrete(each.numel()) for each in others) * result.element_size()


_CPU_SCRATCH: dict[object, Callable[..., int]] = {
    aten.convolution: _convolution_scratch,
    aten.convolution_backward: _convolution_backward_scratch,
    aten.native_batch_norm_backward: _batch_norm_backward_scratch,
    aten.native_layer_norm: _layer_norm_scratch,
    aten.native_layer_norm_backward: _layer_norm_scratch,
    aten._safe_softmax: _safe_softmax_scratch,
    aten._scaled_dot_product_flash_attention_for_cpu: _attention_scratch,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward_scratch,
    **dict.fromkeys((aten.mm, aten.addmm, aten.bmm, aten.baddbmm), _product_scratch),
    **dict.fromkeys(
        (aten.add, aten.sub, aten.mul, aten.div, aten.native_dropout_backward), _promotion_scratch
    ),
}


def _mask_scratch(mask: Tensor, _: object, __: object, dtype: torch.dtype, *___: object) -> int:
    """The fused kernel's operand and product."""
    return 2 * size_bytes(mask) * dtype.itemsize


_ACCELERATOR_SCRATCH: dict[object, Callable[..., int]] = {DROPOUT_MASK: _mask_scratch}
