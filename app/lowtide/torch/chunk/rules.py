"""Axis rules: the ways in which an ATen operator can run on pieces of its operands.

A rule lists the axes that can be cut together, like a letter of an einsum. An operator without a
rule is a border. Nothing else in chunking knows any operator's axes, and nothing knows any model.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import sympy
import torch
from torch import Tensor, fx

from lowtide.graph.rule_table import RuleTable
from lowtide.torch.call import Call
from lowtide.torch.chunk.cuts import (
    Cut,
    Placement,
    Size,
    Uncut,
    Window,
    expanded,
    quotient,
    shape_of,
    size_of,
)
from lowtide.torch.operators import traced

PARTIAL, PRIVATE = Uncut.PARTIAL, Uncut.PRIVATE

RESHAPES = ("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze")
_SLICES = ("slice", "slice_backward", "slice_scatter")


@dataclass(frozen=True)
class Split:
    """One way to run an operator on pieces. An operand with no cut is read whole."""

    operands: tuple[Cut | None, ...]
    results: tuple[Placement, ...]

    @property
    def cuts(self) -> list[Cut]:
        return [each for each in (*self.operands, *self.results) if isinstance(each, Cut)]


_Axes = tuple[int | Uncut | None, ...]
"""An entry for each operand, and then for each result."""

RULES = RuleTable[Callable[[Call], Iterable[_Axes]]]()


def split_at(call: Call, port: int, cut: Cut) -> Split | None:
    """The split in which one of the call's `ports` has this cut."""
    count = len(call.operands)
    placements = _placements(call, port, cut)
    if placements is None:
        return None
    operands = tuple(each if isinstance(each, Cut) else None for each in placements[:count])
    return Split(operands, tuple(each or PRIVATE for each in placements[count:]))


def needs_rows(call: Call) -> bool:
    """Its kernel may refuse an empty piece, or crash on one."""
    return RULES.get(call.name) in (
        _attention,
        _convolution,
        _each_image,
        _frozen_batch_norm,
        _group_norm,
    )


def needs_contiguous(call: Call) -> bool:
    """Its kernel guesses a memory format from strides, which are ambiguous for a single row."""
    return RULES.get(call.name) is _group_norm


def is_sliced_along(call: Call, cut: Cut) -> bool:
    return call.name in _SLICES and [cut.axis] == call.dims("dim", call.first.dim())


def narrow_port(slicing: Call) -> int:
    """Which of its first two ports is the slice. The other is the tensor that it lies in."""
    return int(slicing.name != "slice_backward")


def _placements(call: Call, port: int, cut: Cut) -> Sequence[Placement | None] | None:
    tensors = call.ports
    if call.name in RESHAPES:
        other = _reshaped(cut, shape_of(tensors[port]), shape_of(tensors[1 - port]))
        return [cut if at == port else other for at in range(2)] if other else None
    if is_sliced_along(call, cut):
        return _sliced(call, port, cut)
    rule = _elementwise if torch.Tag.pointwise in call.target.tags else RULES.get(call.name)
    for axes in rule(call) if rule else ():
        if axes[port] == cut.axis:
            pairs = zip(tensors, axes, strict=True)
            lengths = {size_of(it.shape[axis]) for it, axis in pairs if isinstance(axis, int)}
            if len(lengths) == 1:
                return [replace(cut, axis=a) if isinstance(a, int) else a for a in axes]
    return None


def _reshaped(cut: Cut, source: Sequence[Size], target: Sequence[Size]) -> Cut | None:
    """The same rows under another shape, if they still lie within one axis."""
    before = math.prod(source[: cut.axis], start=cut.outer)
    after = math.prod(source[cut.axis + 1 :], start=cut.inner)
    for axis, size in enumerate(target):
        outer = quotient(before, math.prod(target[:axis]))
        inner = quotient(after, math.prod(target[axis + 1 :]))
        if outer is not None and inner is not None and size != 1:
            return Cut(axis, cut.window, outer, inner)
    return None


def _sliced(call: Call, port: int, cut: Cut) -> list[Cut] | None:
    """A slice along the loop's axis, as of logits against shifted labels, narrows the window."""
    part, tensors = narrow_port(call), call.ports
    lengths = [size_of(tensor.shape[cut.axis]) for tensor in tensors]
    rows, all_rows = lengths[part], lengths[1 - part]
    start = _start(call, rows, all_rows)
    if rows == all_rows:
        return [cut] * len(tensors)
    # One row would be taken for an axis that broadcasts.
    if start is None or rows in (0, 1) or (cut.outer, cut.inner) != (1, 1):
        return None
    offset = expanded(cut.window.offset - start) if port == part else cut.window.offset
    wide, narrow = Window(offset, all_rows), Window(expanded(offset + start), rows)
    return [Cut(cut.axis, narrow if at == part else wide) for at in range(len(tensors))]


def _start(call: Call, rows: Size, all_rows: Size) -> Size | None:
    """A slice's first row. Bounds are clamped, so it follows only from one whose sign is known."""
    start, end = fx.map_arg((call.arguments["start"] or 0, call.arguments["end"]), traced)
    if call.arguments["step"] != 1:
        return None
    if end is None or size_of(end) == torch.iinfo(torch.int64).max:
        return expanded(all_rows - rows)
    if sympy.sympify(size_of(start)).is_nonnegative:
        return size_of(start)
    is_from_end = sympy.sympify(size_of(end)).is_negative
    return expanded(all_rows + size_of(end) - rows) if is_from_end else None


def _axes(call: Call, axis: int | None, *results: int | Uncut | None, **named: int | None) -> _Axes:
    """`axis` of each operand that is not `named`, and of each result unless `results` are given.

    A negative axis counts from the last. An operand that broadcasts along it is read whole.
    """

    def of_operand(tensor: Tensor, axis: int | None) -> int | None:
        if axis is None or not -tensor.dim() <= axis < tensor.dim():
            return None
        return None if size_of(tensor.shape[axis]) == 1 else axis % tensor.dim()

    def of_result(result: object, axis: int | Uncut | None) -> int | Uncut | None:
        if not isinstance(result, Tensor):
            return PRIVATE
        return axis % result.dim() if isinstance(axis, int) else axis

    given = [*results, *[PRIVATE] * len(call.results)] if results else [axis] * len(call.results)
    operands = (of_operand(traced(node), named.get(name, axis)) for name, node in call.operands)
    return (*operands, *map(of_result, call.results, given))


def _other_axes(rank: int, skipped: Iterable[int]) -> list[int]:
    return sorted({*range(rank)} - {*skipped})


@RULES.rule(
    *("_to_copy", "prims::convert_element_type", "alias", "detach", "copy", "expand"),
    *("full", "ones", "zeros", "fill", "full_like", "ones_like", "zeros_like", "floor_divide"),
    *("masked_fill", "native_dropout_backward", "gelu", "elu_backward", "hardsigmoid_backward"),
    *("hardswish", "hardswish_backward", "hardtanh_backward", "leaky_relu", "leaky_relu_backward"),
    *("mish_backward", "softplus_backward", "prims::fma", "rsub"),
)
def _elementwise(call: Call) -> Iterator[_Axes]:
    return (_axes(call, axis) for axis in range(-call.results[0].dim(), 0))


@RULES.rule("log_sigmoid_forward", "log_sigmoid_backward")
def _log_sigmoid(call: Call) -> Iterable[_Axes]:
    """Its buffer is as large as the operand on the CPU, and empty on a GPU."""
    if call.first.is_cpu:
        return _elementwise(call)
    return (_axes(call, axis, axis, buffer=None) for axis in range(call.first.dim()))


@RULES.rule(
    *("_softmax", "_safe_softmax", "_softmax_backward_data"),
    *("_log_softmax", "_log_softmax_backward_data"),
    *("cat", "split", "split_with_sizes", "cumsum", "cumprod", "logcumsumexp", "sort", "topk"),
    *("glu", "glu_backward", "flip", "roll", "gather", *_SLICES),
)
def _along_other_axes(call: Call) -> Iterator[_Axes]:
    rank = call.results[0].dim()
    skipped = call.dims("dims" if "dims" in call.arguments else "dim", rank)
    return (_axes(call, axis - rank) for axis in _other_axes(rank, skipped))


@RULES.rule("scatter", "scatter_add", "scatter_reduce")
def _scatter(call: Call) -> Iterator[_Axes]:
    """An index that is shorter than the operand does not broadcast."""
    return (axes for axes in _along_other_axes(call) if None not in axes)


@RULES.rule("tril", "triu")
def _triangle(call: Call) -> Iterator[_Axes]:
    return (_axes(call, axis) for axis in range(call.first.dim() - 2))


@RULES.rule("constant_pad_nd")
def _pad(call: Call) -> Iterator[_Axes]:
    pads, rank = call.arguments["pad"], call.first.dim()
    padded = (rank - 1 - at // 2 for at, pad in enumerate(pads) if pad != 0)
    return (_axes(call, axis) for axis in _other_axes(rank, padded))


@RULES.rule("t", "transpose", "permute")
def _permute(call: Call) -> Iterator[_Axes]:
    rank = call.first.dim()
    order = list(range(rank))
    if call.name == "permute":
        order = call.dims("dims", rank)
    elif rank > 1:
        a, b = call.arguments.get("dim0", 0), call.arguments.get("dim1", 1)
        order[a], order[b] = order[b], order[a]
    return (_axes(call, source, axis) for axis, source in enumerate(order))


@RULES.rule("select", "unbind", "select_backward", "select_scatter", "stack")
def _with_one_more_axis(call: Call) -> Iterator[_Axes]:
    rank = max(tensor.dim() for tensor in call.ports)
    for fewer, axis in enumerate(_other_axes(rank, call.dims("dim", rank))):
        yield tuple(axis if tensor.dim() == rank else fewer for tensor in call.ports)


@RULES.rule(
    *("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all"),
    *("logsumexp", "var", "var_mean", "std", "std_mean", "linalg_vector_norm"),
)
def _reduction(call: Call) -> Iterator[_Axes]:
    rank = call.first.dim()
    reduced = call.dims("dim", rank)
    for squeezed, axis in enumerate(_other_axes(rank, reduced)):
        kept = axis if call.results[0].dim() == rank else squeezed
        yield _axes(call, axis, *[kept] * len(call.results))
    if call.name == "sum":
        yield from (_axes(call, axis, PARTIAL) for axis in reduced)


@RULES.rule("mm", "bmm", "addmm", "baddbmm")
def _product(call: Call) -> Iterator[_Axes]:
    *addend, left, right = (name for name, _ in call.operands)
    if call.results[0].dim() == 3:
        yield _axes(call, -3)
    yield _axes(call, -2, **{right: None})
    yield _axes(call, -1, **{left: None})
    if not addend:
        yield _axes(call, None, PARTIAL, **{left: -1, right: -2})


@RULES.rule("embedding")
def _embedding(call: Call) -> Iterator[_Axes]:
    return (_axes(call, axis, weight=None) for axis in range(call.results[0].dim() - 1))


def _indexed_axes(call: Call) -> tuple[int, int, int] | None:
    """Where the indices' axes start and end in what they pick, and its rank.

    None for masks, and for indices that stand apart, whose axes move to the front.
    """
    indices = call.arguments["indices"]
    front = next(at for at, index in enumerate(indices) if index is not None)
    picks = [traced(index) for index in indices[front:] if index is not None]
    if len(picks) < len(indices) - front or any(it.element_size() == 1 for it in picks):
        return None
    back = front + max(index.dim() for index in picks)
    return front, back, back + call.first.dim() - len(indices)


@RULES.rule("index", "_unsafe_index")
def _index(call: Call) -> Iterator[_Axes]:
    front, back, rank = _indexed_axes(call) or (0, 0, 0)
    yield from (_axes(call, axis, indices=None) for axis in range(front))
    yield from (_axes(call, None, axis, indices=axis - back) for axis in range(front, back))
    yield from (_axes(call, axis - rank, indices=None) for axis in range(back, rank))


@RULES.rule("index_put", "_unsafe_index_put")
def _index_put(call: Call) -> Iterator[_Axes]:
    front, _, rank = _indexed_axes(call) or (0, 0, 0)
    return (_axes(call, axis, indices=None, values=axis - rank) for axis in range(front))


@RULES.rule("index_select", "index_add", "index_fill", "index_copy")
def _index_one_axis(call: Call) -> Iterator[_Axes]:
    rank = call.first.dim()
    return (_axes(call, axis, index=None) for axis in _other_axes(rank, call.dims("dim", rank)))


@RULES.rule("nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward", "nll_loss2d_backward")
def _likelihood(call: Call) -> Iterator[_Axes]:
    """The scores have the classes as axis 1, and the labels lack it."""
    is_forward = call.name.endswith("forward")
    if not is_forward or call.arguments["reduction"] == 0:
        for axis in range(traced(call.arguments["self"]).dim() - 1):
            scores = axis + bool(axis)
            yield _axes(call, axis, axis if is_forward else scores, self=scores, weight=None)


def _with_whole_weights(call: Call, axis: int) -> _Axes:
    """A backward operator gives the gradients of the operand, the weight and the bias."""
    results = (axis, PARTIAL, PARTIAL) if call.name.endswith("backward") else ()
    return _axes(call, axis, *results, weight=None, bias=None)


@RULES.rule(
    *("native_layer_norm", "native_layer_norm_backward"),
    *("_fused_rms_norm", "_fused_rms_norm_backward"),
)
def _layer_norm(call: Call) -> Iterator[_Axes]:
    leading = call.first.dim() - len(call.arguments["normalized_shape"])
    return (_with_whole_weights(call, axis) for axis in range(leading))


@RULES.rule("native_group_norm", "native_group_norm_backward")
def _group_norm(call: Call) -> Iterator[_Axes]:
    yield _with_whole_weights(call, 0)


@RULES.rule("convolution", "convolution_backward")
def _convolution(call: Call) -> Iterator[_Axes]:
    """Along the batch, and along any axis in which each pixel is read on its own."""
    yield _with_whole_weights(call, 0)
    for at, width in enumerate(shape_of(traced(call.arguments["weight"]))[2:]):
        settings = (call.arguments[name] for name in ("stride", "padding", "output_padding"))
        # A single number stands for all axes.
        if [width, *(each[at % len(each)] for each in settings)] == [1, 1, 0, 0]:
            yield _with_whole_weights(call, 2 + at)


@RULES.rule("_native_batch_norm_legit_no_training", "native_batch_norm_backward")
def _frozen_batch_norm(call: Call) -> Iterator[_Axes]:
    if not call.arguments.get("train"):
        results = (PARTIAL, PARTIAL) if call.name.endswith("backward") else ()
        for axis in _other_axes(call.first.dim(), [1]):
            yield _axes(call, None, axis, *results, input=axis, grad_out=axis)


_WINDOWS = (
    *("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
    *("max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d"),
    *("reflection_pad2d", "replication_pad2d"),
)


@RULES.rule(*_WINDOWS, *(f"{name}_backward" for name in _WINDOWS))
def _each_image(call: Call) -> Iterator[_Axes]:
    yield _axes(call, 0)


_ATTENTIONS = tuple(
    f"_scaled_dot_product_{kernel}"
    for kernel in (
        *("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention"),
    )
)
_NOTES = ("cum_seq_q", "cum_seq_k", "philox_seed", "philox_offset", "rng_state", "unused")


@RULES.rule(*_ATTENTIONS, *(f"{name}_backward" for name in _ATTENTIONS))
def _attention(call: Call) -> Iterator[_Axes]:
    """Along the batch. A mask has the rank of the queries, or broadcasts."""
    if call.arguments["dropout_p"] == 0 and traced(call.arguments["query"]).dim() == 4:
        results = () if call.name.endswith("backward") else (0, 0)
        notes = dict.fromkeys(_NOTES)
        yield _axes(call, 0, *results, attn_mask=-4, attn_bias=-4, **notes)
