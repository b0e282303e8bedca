"""Finds the values whose magnitude fp16 can't hold."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.tensor_info import Array, Feeds
from lowtide.runtime.executor import Executor, unplanned

LARGEST = float(np.finfo(np.float16).max)
SMALLEST = float(np.finfo(np.float16).smallest_normal)

_HEADROOM = 4
"""Other inputs give other magnitudes than those that were run."""

_BLOCK_ELEMENTS = 1 << 20


class RangeProbe:
    """Runs a model in lowtide's executor, and notes each fp32 value's largest magnitude.

    It raises BadInput if the executor can't run the model, or an input.
    """

    def __init__(self, model: OnnxModel) -> None:
        self._largest: dict[str, float] = {}
        self._executor = Executor(model, unplanned(model), {}, observer=self._note)

    def run(self, feeds: Feeds) -> None:
        self._executor.run(feeds)
        for name, array in feeds.items():
            self._note(name, array)

    @property
    def misfits(self) -> set[str]:
        return {
            name
            for name, size in self._largest.items()
            if 0 < size < SMALLEST * _HEADROOM or size > LARGEST / _HEADROOM
        }

    def _note(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray) and value.dtype == np.float32:
            self._largest[name] = max(self._largest.get(name, 0), magnitude(value))


def blocks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    return (flat[at : at + _BLOCK_ELEMENTS] for at in range(0, flat.size, _BLOCK_ELEMENTS))


def magnitude(array: Array) -> float:
    """The largest finite magnitude. Infinities don't count, since fp16 has them too."""
    each = (np.abs(block).max(initial=0, where=np.isfinite(block)) for block in blocks(array))
    return float(max(each, default=0))
