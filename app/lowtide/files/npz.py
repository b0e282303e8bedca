"""Arrays by name, as an .npz that `numpy.load` reads without unpickling."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lowtide.contract.errors import BadInput

_ADDED_TO_NUMPY = 2  # The `isbuiltin` of bfloat16, float8 and the like.


def write_npz(arrays: Mapping[str, ArrayLike], path: Path, *, role: str) -> None:
    """`numpy.savez` takes names as keywords, so it can't save an array that is called `file`."""
    with ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain_array(array, f"The {role} {name}"), allow_pickle=False)


def is_npz(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except BadZipFile:
        return False


def plain_array(given: ArrayLike, subject: str) -> NDArray[Any]:
    """In a type that the format has a name for. float32 holds every value of the narrow types."""
    with suppress(TypeError, ValueError, RuntimeError):  # PyTorch's, for a tensor with a gradient.
        array = np.asarray(given)
        if array.dtype.isbuiltin == _ADDED_TO_NUMPY:
            return array.astype(np.float32)
        if not array.dtype.hasobject:
            return array
        if all(isinstance(each, str) for each in array.flat):
            return array.astype(object).astype(str)
    raise BadInput(
        f"{subject} is no array of numbers or text, and only those can be used. "
        "Give a PyTorch tensor as tensor.detach().cpu().numpy()."
    )
