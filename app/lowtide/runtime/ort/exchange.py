"""Arrays into and out of a session, where onnxruntime's own conversion falls short.

Only the child imports it.
"""

import ctypes
from typing import Any

import numpy as np
import onnxruntime

from lowtide.runtime.ort.wire import dtype_named

_FOREIGN_TYPES = {
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
}
"""Those that numpy lacks, with their numbers in ONNX."""

_SPELLINGS = {f"tensor({name.replace('_', '')})": name for name in _FOREIGN_TYPES}


class Exchange:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._sequences = {each.name for each in session.get_inputs() if "seq(" in each.type}
        self._is_foreign = any(each.type in _SPELLINGS for each in session.get_outputs()) and all(
            not any(kind in each.type for kind in ("string", "seq(", "map("))
            for each in (*session.get_inputs(), *session.get_outputs())
        )
        """Such outputs come only from a call that exchanges nothing but tensors of numbers."""

    def inputs(self, feeds: dict[str, Any]) -> dict[str, Any]:
        return {name: self._input(name, value) for name, value in feeds.items()}

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        run = self._session.run_with_ort_values if self._is_foreign else self._session.run
        return list(run(None, inputs))

    def outputs(self, results: list[Any]) -> list[Any]:
        return list(map(_array_of, results)) if self._is_foreign else results

    def _input(self, name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if name in self._sequences:
            return [value[at, ...] for at in range(len(value))]
        if number := _FOREIGN_TYPES.get(value.dtype.name):
            bits = value.view(f"u{value.itemsize}")
            return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, number)
        return onnxruntime.OrtValue.ortvalue_from_numpy(value) if self._is_foreign else value


def _array_of(value: Any) -> Any:
    if (name := _SPELLINGS.get(value.data_type())) is None:
        return value.numpy()
    contents = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(contents, dtype_named(name)).reshape(value.shape())
