"""Arrays from a user's .npz or .npy file. Nothing is unpickled, or taken at its header's word."""

import sys
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZipFile, ZipInfo

import numpy as np

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.graph.formats.look_alikes import (
    LookAlike,
    binary_look_alike,
    refuse_failed_download,
    zip_look_alike,
)
from lowtide.graph.formats.text import head_of
from lowtide.graph.formats.zips import DAMAGE, is_common, is_litter, open_zip
from lowtide.graph.onnx.tensor_info import Array, Feeds

_SAVE_FIX = "Save it with numpy.savez('sample.npz', input_name=array, ...)."
_ARCHIVE_ERRORS = (*DAMAGE, ValueError, OverflowError, NotImplementedError, RuntimeError)


def read_arrays(path: Path) -> Feeds:
    """A lone .npy gives `arr_0`, as numpy calls an array that was given no name."""
    try:
        if (head := head_of(path)).startswith(np.lib.format.MAGIC_PREFIX):
            _check_size(path.stat().st_size)
            with path.open("rb") as file:
                return {"arr_0": _array(file, "The array")}
        if not head.startswith(b"PK"):
            refuse_failed_download(head, "The sample")
            _refuse(binary_look_alike(head))
        with open_zip(path) as archive:
            return _arrays_in(archive)
    except BadInput:
        raise
    except OSError as error:
        raise BadInput(
            f"The sample can't be read: {error.strerror or error}. {_SAVE_FIX}"
        ) from None
    except _ARCHIVE_ERRORS:
        raise BadInput(f"The sample is truncated or no .npz file. {_SAVE_FIX}") from None


def _arrays_in(archive: ZipFile) -> Feeds:
    """A name may hold slashes, so only an entry for the folder itself marks a zipped folder."""
    every = archive.infolist()
    top = every[0].filename if every and every[0].is_dir() else ""
    members = [m for m in every if not m.is_dir() and not is_litter(PurePosixPath(m.filename))]
    if not any(member.filename.endswith(".npy") for member in members):
        _refuse(zip_look_alike([PurePosixPath(member.filename) for member in members]))
    _check_size(sum(member.file_size for member in members))
    return {m.filename.removeprefix(top).removesuffix(".npy"): _member(archive, m) for m in members}


def _refuse(found: LookAlike | None) -> None:
    if found:
        raise BadInput(f"The sample is no .npz file: it is {found.what}. {_SAVE_FIX}")


def _check_size(size_bytes: int) -> None:
    if size_bytes > limits.MOST_SAMPLE_BYTES:
        raise BadInput(
            f"The sample unpacks to more than {limits.MOST_SAMPLE_BYTES >> 30} GiB. "
            "Give sizes with --dim or --shape in its place."
        )


def _member(archive: ZipFile, member: ZipInfo) -> Array:
    if not is_common(member):
        raise BadInput(f"{member.filename} in the sample is not packed as numpy does. {_SAVE_FIX}")
    with archive.open(member) as file:
        return _array(file, member.filename)


def _array(file: IO[bytes], name: str) -> Array:
    subject = f"{name} in the sample"
    try:
        array: Array = np.lib.format.read_array(file, allow_pickle=False)
    except Exception as error:  # A damaged header raises whatever Python's parser does.
        cause = (
            "holds pickled Python objects, which are never loaded"
            if "allow_pickle" in str(error)
            else "is damaged or no array"
        )
        raise BadInput(
            f"{subject} {cause}. Give arrays of numbers or of str. {_SAVE_FIX}"
        ) from None
    limits.check_shape(array.shape, subject)
    if array.size and not array.itemsize:  # A header alone could then claim any number of them.
        raise BadInput(f"{subject} has elements of no size. {_SAVE_FIX}")
    if array.dtype.kind == "U" and not _is_text(array):
        raise BadInput(f"{subject} holds invalid characters. {_SAVE_FIX}")
    return array


def _is_text(array: Array) -> bool:
    codes = array.ravel().view(f"{array.dtype.byteorder}u4")
    is_surrogate = (codes >= 0xD800) & (codes < 0xE000)
    return not (is_surrogate | (codes > sys.maxunicode)).any()
