"""Where arrays live: numpy on the CPU, or CuPy on a GPU."""

import importlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from lowtide.contract.errors import BadInput, LowtideError, OutOfMemory

_INSTALL = (
    "Install lowtide[cuda] for CUDA 12, or lowtide[cuda13] for CUDA 13, and only one of them. "
    "nvidia-smi shows the newest that the driver runs."
)
_ALLOCATION_FAILURES = (
    "cudaErrorMemoryAllocation",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUBLAS_STATUS_ALLOC_FAILED",
)
"""Only CuPy's own pool raises a MemoryError. CUDA's libraries name a status."""


def _reach_gpu(cupy: Any) -> None:
    cupy.zeros(1).get()


def _compile_kernels(cupy: Any) -> None:
    """Those for float16 need the toolkit's headers as well as its compiler."""
    halves = cupy.asarray(np.ones(2, np.float16))
    (halves + halves).astype(np.float32).sum().get()


def _multiply_matrices(cupy: Any) -> None:
    square = cupy.asarray(np.eye(2, dtype=np.float32))
    cupy.matmul(square, square).get()


_START_UP: tuple[tuple[Callable[[Any], None], str, str], ...] = (
    (_reach_gpu, "found no usable GPU", "Check nvidia-smi and CUDA_VISIBLE_DEVICES."),
    (_compile_kernels, "can't compile a kernel", f"It needs NVRTC and CUDA's headers. {_INSTALL}"),
    (_multiply_matrices, "can't multiply matrices", f"It needs cuBLAS. {_INSTALL}"),
)
"""What jobs need, what to say if it fails, and the fix. CuPy loads each library on first use."""


def namespace(device: str) -> Any:
    """The device's array module, ready for work."""
    if device == "cpu":
        return np
    if device != "cuda":
        raise BadInput(f"There is no device named {device!r}. Use cpu or cuda.")
    cupy = _imported_cupy()
    for attempt, failure, fix in _START_UP:
        try:
            attempt(cupy)
        except Exception as error:
            if _is_out_of_memory(error):
                raise OutOfMemory(
                    f"The GPU has too little free memory to start on ({_cause(error)}). End what "
                    "else runs on it, choose another with CUDA_VISIBLE_DEVICES, or use the device "
                    "cpu."
                ) from error
            raise BadInput(
                f"CuPy {failure} ({_cause(error)}). {fix} Or use the device cpu."
            ) from error
    return cupy


def _imported_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else f"does not load ({_cause(error)})"
        raise BadInput(
            f"The device cuda needs CuPy, which {state}. {_INSTALL} Or use the device cpu."
        ) from error


def start(device: str) -> Future[Any]:
    """`namespace` in the background: a GPU can take seconds to start."""
    pool = ThreadPoolExecutor(1, thread_name_prefix="device")
    started = pool.submit(namespace, device)
    pool.shutdown(wait=False)
    return started


def is_gpu_failure(error: BaseException) -> bool:
    """Whether the machine is to blame. For bad operands, CuPy raises Python's own errors."""
    return _is_out_of_memory(error) or type(error).__module__.startswith(("cupy", "cuda"))


@contextmanager
def failures_explained(device: str) -> Iterator[None]:
    """A GPU works ahead of Python, so any call on it may raise what an earlier one caused."""
    try:
        yield
    except Exception as error:
        if device == "cpu" or isinstance(error, LowtideError) or not is_gpu_failure(error):
            raise
        if not _is_out_of_memory(error):
            raise LowtideError(
                f"The GPU failed ({_cause(error)}). Check nvidia-smi, or use the device cpu. If "
                "the GPU is sound, this is a fault in lowtide: please report it."
            ) from error
        place = "machine" if type(error).__module__.startswith("numpy") else "GPU"
        raise OutOfMemory(
            f"The {place} ran out of memory ({_cause(error)}). Give smaller inputs, optimize with "
            "target=arena and a budget first, or end what else runs on it."
        ) from error


def _is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or str(error).startswith(_ALLOCATION_FAILURES)


def _cause(error: Exception) -> str:
    """On one line: a compiler's log, or CuPy's advice, has many."""
    words = (word for word in str(error).split() if word.strip("="))
    return " ".join(words)[:400].rstrip(".") or type(error).__name__


@cache
def holds(xp: Any, dtype: np.dtype[Any]) -> bool:
    """A GPU has no text, 8-bit floats or sub-byte types, and bfloat16 only from CuPy 14 on."""
    if xp is np:
        return True
    if dtype.name != "bfloat16":
        return dtype.kind in "biufc" and np.dtype(dtype.type).isbuiltin == 1
    try:
        xp.asarray(np.zeros(1, dtype))
    except (TypeError, ValueError):
        return False
    return True


def namespace_for(xp: Any, dtype: Any) -> Any:
    """Values of a type that the device lacks stay in main memory."""
    return xp if holds(xp, np.dtype(dtype)) else np


def to_device(xp: Any, value: Any) -> Any:
    """Dense and aligned: a weight may lie at any byte of its file, where BLAS can't read it."""
    if isinstance(value, list):
        return [to_device(xp, item) for item in value]
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array: Any = np.require(np.asarray(value), requirements=["C", "A"])
    if array.dtype.kind == "S":
        return np.asarray(np.strings.decode(array, "utf-8", "replace")).astype(object)
    if array.dtype.kind == "O" and isinstance(next(array.flat, None), bytes):
        return np.vectorize(lambda text: text.decode(errors="replace"), [object])(array)
    if namespace_for(xp, array.dtype) is np:
        return array
    # CuPy sends a scalar with `fill`, which loses the sign of a zero.
    return xp.asarray(array.reshape(-1)).reshape(array.shape)


def to_host(value: Any) -> Any:
    """A value as numpy sees it. Nothing is copied that is on the CPU already."""
    if isinstance(value, list):
        return [to_host(item) for item in value]
    return value.get() if hasattr(value, "__cuda_array_interface__") else value


def is_on_host(value: Any) -> bool:
    return any(map(is_on_host, value)) if isinstance(value, list) else isinstance(value, np.ndarray)


def address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)
