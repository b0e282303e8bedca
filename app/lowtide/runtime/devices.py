"""Where arrays live: numpy on the CPU, or CuPy on a GPU."""

import importlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from lowtide.contract.errors import BadInput


def namespace(device: str) -> Any:
    """The device's array module, ready for work."""
    if device == "cpu":
        return np
    if device != "cuda":
        raise BadInput(f"There is no device named {device!r}. Use cpu or cuda.")
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise BadInput(
            "The device cuda needs CuPy, which is not installed. "
            "Install lowtide[cuda], or use the device cpu."
        ) from error
    try:
        cupy.zeros(1).get()
    except (RuntimeError, OSError) as error:
        raise BadInput(f"CuPy found no usable GPU ({error}). Use the device cpu.") from error
    return cupy


def start(device: str) -> Future[Any]:
    """`namespace` in the background: a GPU can take seconds to start."""
    pool = ThreadPoolExecutor(1, thread_name_prefix="device")
    started = pool.submit(namespace, device)
    pool.shutdown(wait=False)
    return started


def to_device(xp: Any, value: Any) -> Any:
    """Dense and aligned: a weight may lie at any byte of its file, where BLAS can't read it."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array: Any = np.require(np.asarray(value), requirements=["C", "A"])
    if array.dtype.kind == "S":
        return np.asarray(np.strings.decode(array, "utf-8", "replace")).astype(object)
    if array.dtype.kind == "O" and isinstance(next(array.flat, None), bytes):
        return np.vectorize(lambda text: text.decode(errors="replace"), [object])(array)
    return array if array.dtype.kind in "OU" else xp.asarray(array)


def to_host(value: Any) -> Any:
    """A value as numpy sees it. Nothing is copied that is on the CPU already."""
    if isinstance(value, list):
        return [to_host(item) for item in value]
    return value.get() if hasattr(value, "__cuda_array_interface__") else value
