"""Valid inputs for a model: generated, varied or resized."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir
from numpy.random import Generator

from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.input_roles import Kind, Role, input_roles
from lowtide.graph.onnx.interface import declared_inputs
from lowtide.graph.onnx.sample_files import check_sample_size
from lowtide.graph.onnx.tensor_info import Array, Feeds, TensorInfo

_Roles = Mapping[str, Role]

_WORDS = ("the", "tide", "is", "low", "and", "sand", "lies", "bare")
_SAFE_LIMIT = 2  # For a table of unknown size.
_FOLLOW_FROM_SIZES = (Kind.CONTEXT, Kind.POSITION, Kind.SIZE)


def generate_sample(model: OnnxModel, sizes: Mapping[str, TensorInfo], seed: int) -> Feeds:
    check_sample_size(sizes.values())
    rng = np.random.default_rng(seed)
    roles = input_roles(model.ir, sizes)
    return {name: _generate(sizes[name], role, rng) for name, role in roles.items()}


def vary_sample(model: OnnxModel, sample: Feeds, seed: int) -> Feeds:
    """Other contents in the sample's own ranges. Settings change only if nothing else does."""
    sizes = _sizes_of(model, sample)
    roles = input_roles(model.ir, sizes)
    varied = shuffled(sample, sizes, roles, seed)
    if all(np.array_equal(varied[name], sample[name]) for name in roles):
        rng = np.random.default_rng([seed, 1])
        return {name: _nudged(varied[name], sizes[name], role, rng) for name, role in roles.items()}
    return varied


def shuffled(sample: Feeds, sizes: Mapping[str, TensorInfo], roles: _Roles, seed: int) -> Feeds:
    rng = np.random.default_rng([seed, 1])  # Apart from the stream that may have made the sample.
    return {
        name: _typed(_VARIERS[role.kind](sample[name], role, rng), sizes[name])
        if sample[name].size
        else sample[name]
        for name, role in roles.items()
    }


def resize_sample(model: OnnxModel, sample: Feeds, sizes: Mapping[str, TensorInfo]) -> Feeds:
    before = input_roles(model.ir, _sizes_of(model, sample))
    return refitted(sample, sizes, before, input_roles(model.ir, sizes))


def refitted(
    sample: Feeds, sizes: Mapping[str, TensorInfo], before: _Roles, after: _Roles
) -> Feeds:
    """The sample cut or tiled, with its indices, lengths and masks fitted to the new sizes."""
    check_sample_size(sizes.values())
    rng = np.random.default_rng(0)
    return {
        name: _typed(_refit(_tiled(sample[name], sizes[name]), before[name], role), sizes[name])
        if sample[name].size and sizes[name].elements and role.kind not in _FOLLOW_FROM_SIZES
        else _generate(sizes[name], role, rng)
        for name, role in after.items()
    }


def _sizes_of(model: OnnxModel, sample: Feeds) -> dict[str, TensorInfo]:
    return {i.name: TensorInfo(i.dtype, sample[i.name].shape) for i in declared_inputs(model.ir)}


def _typed(array: Array, info: TensorInfo) -> Array:
    return np.asarray(array, info.dtype.numpy(), order="C")


def _generate(info: TensorInfo, role: Role, rng: Generator) -> Array:
    if not info.elements:  # Its other axes may be too long to count along.
        return np.empty(info.shape, info.dtype.numpy())
    if info.dtype == ir.DataType.STRING:
        return _typed(rng.choice(_WORDS, info.shape), info)
    return _typed(_GENERATORS[role.kind](info, role, rng), info)


def _data(info: TensorInfo, _: Role, rng: Generator) -> Array:
    if not info.dtype.is_integer():
        return rng.standard_normal(info.shape, np.float32)
    if info.dtype in (ir.DataType.UINT8, ir.DataType.INT8):  # Pixels, or quantized numbers.
        return rng.integers(256, size=info.shape, dtype=np.uint8).view(info.dtype.numpy())
    return rng.integers(_SAFE_LIMIT, size=info.shape)


def _positive(info: TensorInfo, _: Role, rng: Generator) -> Array:
    if info.dtype.is_integer():
        return rng.integers(1, 4, info.shape)
    return 0.5 + np.asarray(rng.random(info.shape, np.float32))


def _setting(info: TensorInfo, _: Role, rng: Generator) -> Array:
    """Near one, which is neutral as a scale and harmless as a count."""
    floating = info.dtype.is_floating_point()
    return rng.uniform(0.75, 1.0, info.shape) if floating else np.ones(info.shape)


def _mask(info: TensorInfo, _: Role, rng: Generator) -> Array:
    """Rows padded at their ends, as a batch of sequences is. The first row is full."""
    width = info.shape[-1] if info.rank else 1
    lengths = rng.integers(-(-width // 2), width + 1, (*info.shape[:-1], 1))
    lengths.flat[:1] = width
    return np.reshape(np.arange(width) < lengths, info.shape)


def _lengths(info: TensorInfo, role: Role, _: Generator) -> Array:
    return np.full(info.shape, role.limit or 1)


def _size(info: TensorInfo, role: Role, _: Generator) -> Array:
    return np.full(info.shape, role.limit)


def _indices(info: TensorInfo, role: Role, rng: Generator) -> Array:
    most = int(info.dtype.max) + 1 if info.dtype.is_integer() else 1 << 24
    return rng.integers(min(role.limit or _SAFE_LIMIT, most), size=info.shape)


def _context(info: TensorInfo, _: Role, _rng: Generator) -> Array:
    """With no padding, since fused attention takes a row's sum for its length."""
    return np.ones(info.shape, np.int8)


def _positions(info: TensorInfo, role: Role, _: Generator) -> Array:
    last = np.arange(-info.shape[-1], 0) + (role.limit or 0)
    return np.broadcast_to(np.maximum(last, 0), info.shape).copy()


_GENERATORS: Mapping[Kind, Callable[[TensorInfo, Role, Generator], Array]] = {
    Kind.DATA: _data,
    Kind.POSITIVE: _positive,
    Kind.SETTING: _setting,
    Kind.MASK: _mask,
    Kind.LENGTH: _lengths,
    Kind.INDEX: _indices,
    Kind.CONTEXT: _context,
    Kind.POSITION: _positions,
    Kind.SIZE: _size,
}


def _mixed(array: Array, _: Role, rng: Generator) -> Array:
    """Shuffled, and real numbers blended too, so that not even a sum or a maximum stays."""
    moved = rng.permuted(array.reshape(-1)).reshape(array.shape)
    if array.dtype.kind != "f":
        return moved
    if array.min() == array.max():  # A placeholder, such as all zeros, has nothing to shuffle.
        return np.asarray((array.flat[0] or 1) * (0.5 + rng.random(array.shape, np.float32)))
    return np.asarray(0.25 * array + 0.75 * moved)


def _rows_rotated(array: Array, _: Role, _rng: Generator) -> Array:
    return np.roll(array, 1, axis=0) if array.ndim else array


def _other_mask(array: Array, role: Role, rng: Generator) -> Array:
    """A padding mask gains padding, so that a rewrite that ignores it can't pass."""
    if not _is_padding_mask(array):
        return array
    mask = _rows_rotated(array, role, rng)
    kept = np.flatnonzero(mask[-1])
    mask[-1, kept[len(kept) - len(kept) // 4 :]] = 0
    return mask


def _other_indices(array: Array, role: Role, rng: Generator) -> Array:
    low, high = int(array.min()), int(array.max())
    if low == high and role.limit:
        return _indices(TensorInfo(ir.DataType.from_numpy(array.dtype), array.shape), role, rng)
    return rng.integers(low, high + 1, array.shape)


_VARIERS: Mapping[Kind, Callable[[Array, Role, Generator], Array]] = {
    Kind.DATA: _mixed,
    Kind.POSITIVE: _mixed,
    Kind.SETTING: lambda array, _role, _rng: array,
    Kind.MASK: _other_mask,
    Kind.LENGTH: _rows_rotated,
    Kind.INDEX: _other_indices,
    Kind.CONTEXT: _other_mask,
    Kind.POSITION: _mixed,
    Kind.SIZE: _rows_rotated,
}


def _nudged(array: Array, info: TensorInfo, role: Role, rng: Generator) -> Array:
    """For a sample with nothing to shuffle, such as all zeros."""
    if role.kind == Kind.INDEX and role.limit:
        return _typed((array.astype(np.int64) + 1) % role.limit, info)
    return array if role.kind in (Kind.LENGTH, Kind.SIZE) else _generate(info, role, rng)


def _is_padding_mask(array: Array) -> bool:
    return array.ndim == 2 and bool(array.any() and np.isin(array, (0, 1)).all())


def _tiled(array: Array, info: TensorInfo) -> Array:
    cut = np.array(array[tuple(slice(size) for size in info.shape)])
    for axis, size in enumerate(info.shape):
        cut = cut.take(np.arange(size), axis, mode="wrap") if size > cut.shape[axis] else cut
    return cut


def _refit(array: Array, before: Role, after: Role) -> Array:
    if Kind.LENGTH in (before.kind, after.kind):
        scaled = np.ceil(array.astype(np.float64) * (after.limit or 1) / (before.limit or 1))
        return np.asarray(scaled)
    if after.kind == Kind.INDEX and after.limit and after.limit != before.limit:
        return np.asarray(np.fmod(array.astype(np.int64), after.limit))
    if after.kind == Kind.MASK and _is_padding_mask(array):
        array[~array.any(axis=1)] = 1  # A row that was cut down to its padding.
    return array
