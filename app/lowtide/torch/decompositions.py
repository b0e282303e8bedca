"""Operators that are traced as several, so that the parts can be chunked or rerun on their own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lowtide.torch.private import OpOverload, get_decompositions

aten = torch.ops.aten

_NO_REDUCTION, _MEAN = 0, 1


def accumulator_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype


def _mean(
    tensor: Tensor,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Any:
    """A sum, which can be taken in pieces, over a count."""
    dtype = dtype or tensor.dtype
    count: Any = 1
    for axis in (dim or range(tensor.dim())) if tensor.dim() else ():
        count *= tensor.shape[axis]
    return (aten.sum(tensor, dim or [], keepdim, dtype=accumulator_type(dtype)) / count).to(dtype)


def _extreme(operator: OpOverload, tensor: Tensor) -> Any:
    """First of each row, which can be taken in pieces."""
    return operator(operator(tensor, [-1])) if tensor.dim() > 1 else NotImplemented


def _likelihood(
    operator: OpOverload,
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
) -> Any:
    """Takes the total weight from the labels alone, so that no gradient waits for the loss."""
    if reduction == _NO_REDUCTION or scores.dim() < 2:
        return NotImplemented
    losses, _ = operator(scores, labels, weight, _NO_REDUCTION, ignore_index)
    classes = labels.long()  # Compared with bytes, -100 would be 156.
    counts = classes != ignore_index
    weights = counts if weight is None else weight[classes * counts].where(counts, 0)
    wide = accumulator_type(scores.dtype)
    loss, total = losses.sum(dtype=wide), weights.sum(dtype=wide)
    return (loss / total if reduction == _MEAN else loss).to(scores.dtype), total.to(scores.dtype)


@torch.library.custom_op(
    "lowtide::dropout_mask", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,)
)
def dropout_mask(
    size: Sequence[int], stride: Sequence[int], dtype: torch.dtype, device: torch.device, p: float
) -> Tensor:
    """What dropout draws for an operand of this layout. Fused kernels draw only while they run."""
    if device.type == "cpu":
        mask: Tensor = _empty_mask(size, stride, dtype, device, p)
        return mask.bernoulli_(1 - p)
    operand = torch.empty_strided(size, stride, dtype=dtype, device=device)
    return torch.native_dropout(operand, p, True)[1]


@dropout_mask.register_fake
def _empty_mask(
    size: Sequence[int], stride: Sequence[int], dtype: torch.dtype, device: torch.device, p: float
) -> Tensor:
    operand = torch.empty_strided(size, stride, dtype=dtype, device="meta")
    return torch.empty_like(operand, dtype=torch.bool, device=device)


DROPOUT_MASK = torch.ops.lowtide.dropout_mask


def _dropout(operand: Tensor, p: float, train: bool | None) -> Any:
    """Only the mask is random. The product is an elementwise operator like any other."""
    if train is False or p == 1:
        return NotImplemented
    mask = dropout_mask(operand.shape, operand.stride(), operand.dtype, operand.device, p)
    return aten.native_dropout_backward(operand, mask, 1 / (1 - p)), mask


def _full(like: Tensor, size: Sequence[int], fill_value: complex, **options: Any) -> Any:
    """`new_full` and its kin read nothing of their operand, and should not need it."""
    if (options.get("layout") or like.layout) != torch.strided or options.get("pin_memory"):
        return NotImplemented
    dtype, device = options.get("dtype") or like.dtype, options.get("device") or like.device
    return torch.full(size, fill_value, dtype=dtype, device=device)


REDUCTIONS: dict[OpOverload, Callable[..., Any]] = {
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.max.default: partial(_extreme, aten.amax.default),
    aten.min.default: partial(_extreme, aten.amin.default),
}

DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **REDUCTIONS,
    aten.native_dropout.default: _dropout,
    aten.new_full.default: _full,
    aten.new_ones.default: partial(_full, fill_value=1),
    aten.new_zeros.default: partial(_full, fill_value=0),
    aten.nll_loss_forward.default: partial(_likelihood, aten.nll_loss_forward.default),
    aten.nll_loss2d_forward.default: partial(_likelihood, aten.nll_loss2d_forward.default),
    # These divide by their operand's size, which would be a piece's.
    **get_decompositions(
        [
            aten.binary_cross_entropy,
            aten.binary_cross_entropy_backward,
            aten.binary_cross_entropy_with_logits,
            aten.huber_loss,
            aten.huber_loss_backward,
            aten.mse_loss,
            aten.mse_loss_backward,
            aten.smooth_l1_loss,
            aten.smooth_l1_loss_backward,
            aten.soft_margin_loss,
            aten.soft_margin_loss_backward,
        ]
    ),
}
