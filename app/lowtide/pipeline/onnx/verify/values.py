"""Other values for the inputs that steer a model: flags, modes, scales and size operands."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.random import Generator

from lowtide.graph.onnx.tensor_info import Array

_MOST_SETTING_ELEMENTS = 10
"""The pads of a tensor of rank 5."""

_CLEAR, _FAINT = 2**-3, 2**-7
"""onnxruntime's Sigmoid is off by 2**-23 however small it is, which is 1.5e-5 of a faint one."""


def is_setting(array: Array) -> bool:
    is_short = array.size == 1 or (array.ndim == 1 and 0 < array.size <= _MOST_SETTING_ELEMENTS)
    return is_short and array.dtype.kind in "bfiu"


def branching_values(setting: Array, thresholds: Collection[float]) -> Iterator[Array]:
    """Each flag flipped, and each number at and on either side of what it is compared with."""
    if setting.dtype.kind == "b":
        yield from (_with(setting, at, not setting.flat[at]) for at in range(setting.size))
        return
    for offset in (0, 1, -1):
        for threshold in sorted(thresholds):
            yield _like(setting, np.full(setting.shape, threshold + offset))
            if setting.size > 1 and not offset:
                yield from (_with(setting, at, threshold) for at in range(setting.size))


def other_values(setting: Array) -> Iterator[list[Array]]:
    """Alternatives for each aim: the last two numbers unequal, and each number changed alone."""
    if setting.dtype.kind == "b":
        return
    numbers = setting.reshape(-1).tolist()
    others = _other_reals if setting.dtype.kind == "f" else _other_counts
    if len(numbers) == 1:
        yield from ([_with(setting, 0, other)] for other in [*others(numbers[0]), 0])
        return
    *rest, height, width = numbers
    pairs = [(others(height)[0], others(width)[1]), (width, height)]
    if setting.dtype.kind != "f":  # A Reshape takes only the same number of elements.
        pairs += [(height // 2, width * 2), (height * 2, width // 2)]
    yield from ([_like(setting, [*rest, *pair])] for pair in pairs)
    for at in reversed(range(len(numbers))):
        yield [_with(setting, at, other) for other in others(numbers[at])]


def shifted_values(data: Array, thresholds: Collection[float]) -> Iterator[Array]:
    """For a tensor that decides a branch: all above its thresholds, all below, and all faint."""
    if data.dtype.kind == "b":
        yield from (np.ones_like(data), np.zeros_like(data))
    elif data.dtype.kind == "f":
        raised = np.abs(data) + max(map(abs, thresholds), default=0)
        yield from (_like(data, raised * factor) for factor in (1, -1))
        yield _like(data, data / 1024)
    elif data.dtype.kind in "iu":
        yield from (_like(data, np.full(data.shape, each)) for each in sorted({0, 1, *thresholds}))


def perturbed(weight: Array, rng: Generator) -> Array:
    """Signs and magnitudes stay, so that a variance is still one, and the model as stable."""
    if weight.dtype.kind != "f":
        return np.roll(weight, 1)
    return _like(weight, weight * (0.75 + rng.random(weight.shape, np.float32) / 2))


def excerpt(data: Array, shape: tuple[int, ...], gain: int, rng: Generator) -> Array:
    """A part of a tensor, times `gain`. Each example starts elsewhere, so that no two are alike."""

    def example() -> Array:
        axes = zip((1, *shape[1:]), data.shape, strict=True)
        places = ((rng.integers(length) + np.arange(size)) % length for size, length in axes)
        return data[np.ix_(*places)]

    part = np.concatenate([example() for _ in range(shape[0])])
    return _like(part, part.astype(np.float64) * gain)


def are_probabilities(output: object) -> bool:
    """Whether it lies between 0 and 1, and is well above 0 somewhere."""
    if not isinstance(output, np.ndarray) or output.dtype.kind != "f" or not output.size:
        return False
    return bool(output.min() >= 0 and _CLEAR <= output.max() <= 1)


def is_faint(output: object) -> bool:
    return isinstance(output, np.ndarray) and bool(output.size and output.max() < _FAINT)


def _other_reals(number: float) -> list[float]:
    return [0.625 * number, 1.5 * number + 0.25, -number]


def _other_counts(number: int) -> list[int]:
    return [number * 2 // 3 if abs(number) > 2 else number + 2, number + 1, number - 1]


def _with(setting: Array, at: int, number: float) -> Array:
    numbers = setting.reshape(-1).tolist()
    numbers[at] = number
    return _like(setting, numbers)


def _like(array: Array, numbers: object) -> Array:
    """A number that the type can't hold wraps or overflows, which makes one more input to try."""
    with np.errstate(all="ignore"):
        return np.asarray(numbers).astype(array.dtype).reshape(array.shape)
