"""A user's sample: read from an .npz or .npy file, and matched to the model's inputs.

Nothing is unpickled, and no size that a header claims is trusted.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZipFile, ZipInfo

import numpy as np
import onnx_ir as ir

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.contract.wording import listing, suggestion
from lowtide.graph.formats.archives import DAMAGE, is_common, is_litter, open_zip
from lowtide.graph.formats.recognition import (
    LookAlike,
    binary_look_alike,
    refuse_failed_download,
    zip_look_alike,
)
from lowtide.graph.formats.text import head_of, quoted
from lowtide.graph.onnx.decoders import find_decoder
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.interface import DeclaredInput, declared_inputs
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.tensor_info import Array, Feeds, TensorInfo

Warn = Callable[[str], object]


_SAVE_FIX = "Save it with numpy.savez('sample.npz', input_name=array, ...)."
_ARCHIVE_ERRORS = (*DAMAGE, ValueError, OverflowError, NotImplementedError, RuntimeError)


def read_arrays(path: Path) -> Feeds:
    """The file's arrays by name. That of an .npy is `arr_0`, numpy's name for an unnamed one."""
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
            "Give sizes with the option dims or shapes in its place."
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


def checked_sample(
    given: Feeds, model: OnnxModel, defaults: Feeds | None = None, warn: Warn = lambda _: None
) -> Feeds:
    """An array for every input, but that a decoder's cache may be left out as a whole.

    An array of another type is converted, if only rounding is lost.
    """
    defaults = defaults or {}
    arrays = defaults | by_input(given, model, warn, optional=defaults)
    caches = decoder.caches if (decoder := find_decoder(model.ir)) else {}
    left_out = caches if arrays.keys().isdisjoint(caches) else {}
    inputs = [each for each in declared_inputs(model.ir) if each.name not in left_out]
    _check_names(arrays, [each.name for each in inputs], warn)
    for each in inputs:
        each.check_shape(arrays[each.name].shape, "The sample")
    sent = (each for each in inputs if each.name not in defaults)
    check_sample_size(TensorInfo(each.dtype, arrays[each.name].shape) for each in sent)
    return {each.name: converted(arrays[each.name], each) for each in inputs}


def by_input(given: Feeds, model: OnnxModel, warn: Warn, optional: Iterable[str] = ()) -> Feeds:
    """Arrays that were saved without names go by position, as does the one for a sole input."""
    skipped = set(optional)
    needed = [name for name in map(name_of, real_inputs(model.ir)) if name not in skipped]
    if len(given) != len(needed) or any(value.name in given for value in model.ir.graph.inputs):
        return given
    sources = [f"arr_{at}" for at in range(len(given))] if len(given) != 1 else list(given)
    if given.keys() != set(sources):
        return given
    pairs = list(zip(sources, needed, strict=True))
    if sources not in ([], ["arr_0"]):
        warn(f"Took the sample's {listing([f'{quoted(a)} for {b}' for a, b in pairs])}.")
    return {name: given[source] for source, name in pairs}


def check_sample_size(inputs: Iterable[TensorInfo]) -> None:
    if (size := sum(info.nbytes for info in inputs)) > limits.MOST_SAMPLE_BYTES:
        raise BadInput(
            f"At these sizes the inputs alone take {size >> 30:,} GiB, and the limit is "
            f"{limits.MOST_SAMPLE_BYTES >> 30} GiB. Give smaller sizes."
        )


def converted(array: Array, declared: DeclaredInput) -> Array:
    dtype, example = declared.dtype.numpy(), ""
    if declared.dtype == ir.DataType.STRING:
        if array.dtype.kind == "S":
            array = np.asarray(np.strings.decode(array, "utf-8", "replace"))
        if array.dtype.kind == "U":
            return array.astype(object)
    elif (
        array.dtype.kind in "biuf" or array.dtype == dtype or array.dtype.kind == dtype.kind == "c"
    ):
        with np.errstate(all="ignore"):
            cast = array.astype(dtype, order="C", copy=False)
            if cast is array or (kept := _kept(array, cast, declared.dtype)).all():
                return cast
        example = f", such as {array.flat[np.argmin(kept)]}"
    raise BadInput(
        f"The sample's {declared.name} is {array.dtype.name}, with values that the model's "
        f"{declared.dtype.name.lower()} can't hold{example}. Save it in the model's type."
    )


def _kept(array: Array, cast: Array, dtype: ir.DataType) -> Array:
    """Which elements survive the cast. Floats may be rounded, but integers may be ids."""
    if array.dtype.kind in "fc" and (dtype.is_floating_point() or cast.dtype.kind == "c"):
        return np.asarray(np.isfinite(array) == np.isfinite(cast))
    # Each comparison alone is blind to one loss: of a sign, or of the low bits of an int64.
    return np.asarray((array == cast) & (cast.real.astype(array.dtype) == array))


def _check_names(arrays: Feeds, names: list[str], warn: Warn) -> None:
    unused = [name for name in arrays if name not in names]
    if missing := [name for name in names if name not in arrays]:
        if unused:
            raise BadInput(
                f"The sample lacks {listing(missing)}, and has {quoted(unused[0])}, which the "
                f"model doesn't take. {suggestion(unused[0], missing)}"
            )
        raise BadInput(f"The sample lacks {listing(missing)}. Give an array for every input.")
    if unused:
        listed = listing([quoted(name) for name in unused])
        warn(f"Ignored the sample's {listed}, which the model doesn't take.")
