"""Decorators that compile the solvers with numba, and cache the machine code."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile on first call, without the GIL, and keep the result in the user's cache folder.

    NUMBA_CACHE_DIR moves that folder. With nowhere to write, each process compiles afresh.
    """
    config: Any = numba.config
    chosen = config.CACHE_DIR
    # numba reads the setting while it decorates, so other users of numba never see ours.
    version = _sources_hash(Path(function.__code__.co_filename).parent)
    config.CACHE_DIR = str(Path(chosen or user_cache_path("lowtide")) / f"solvers-{version}")
    try:
        return cast(_Function, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:
        return cast(_Function, numba.njit(nogil=True)(function))
    finally:
        config.CACHE_DIR = chosen


def inner(function: _Function) -> _Function:
    """For a step of an inner loop: it allocates nothing, and only compiled code can call it.

    Counting references to each array of a record at every call would take most of its run time,
    and a wrapper for Python callers most of its compile time.
    """
    options: Any = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))


@cache
def _sources_hash(folder: Path) -> str:
    """numba misses a change to a callee or a record in another file; a hash of them all doesn't."""
    sources = sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
