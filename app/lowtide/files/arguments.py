"""Paths and arrays as a caller in Python gives them, turned into files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lowtide.contract.errors import BadInput
from lowtide.files.npz import write_npz

AnyPath = str | PathLike[str]
Inputs = AnyPath | Mapping[str, ArrayLike] | NDArray[Any]


def as_path(argument: str, given: object) -> Path:
    if isinstance(given, str | PathLike):
        return Path(given)
    raise BadInput(
        f"{argument} must be a path, not {type(given).__name__}. "
        "Save what is in memory to a file, and pass its path."
    )


def path_or_arrays(inputs: object) -> Path | Mapping[str, ArrayLike]:
    """A bare array is called `arr_0`, as numpy would save it, and so feeds a sole input."""
    if isinstance(inputs, str | PathLike):
        return Path(inputs)
    if isinstance(inputs, Mapping):
        return inputs
    if isinstance(inputs, np.ndarray):
        return {"arr_0": inputs}
    raise BadInput(
        "inputs must be a path, arrays by input name or one numpy array, not "
        f"{type(inputs).__name__}. Pass {{input_name: array, ...}}."
    )


@contextmanager
def as_file(inputs: Inputs | None) -> Iterator[Path | None]:
    given = None if inputs is None else path_or_arrays(inputs)
    if given is None or isinstance(given, Path):
        yield given
        return
    with TemporaryDirectory(prefix="lowtide-") as folder:
        path = Path(folder, "inputs.npz")
        write_npz(given, path, role="sample input")
        yield path
