"""Arrays by name, as an .npz that `numpy.load` reads without unpickling."""

from collections.abc import Mapping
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
                try:
                    np.save(member, _storable(np.asarray(array)), allow_pickle=False)
                except (TypeError, ValueError) as error:
                    raise BadInput(
                        f"The {role} {name} is no array of numbers or text ({error}). "
                        "An .npz holds only numpy arrays."
                    ) from None


def is_npz(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except BadZipFile:
        return False


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    """The format has no names for the narrow types, and float32 holds all of their values."""
    if array.dtype.isbuiltin == _ADDED_TO_NUMPY:
        return array.astype(np.float32)
    if array.dtype == object and all(isinstance(each, str) for each in array.flat):
        return array.astype(str)
    return array
