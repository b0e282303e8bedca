"""Sample inputs from a user's .npz file, checked against the model."""

import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx_ir as ir

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.contract.wording import listing, suggestion
from lowtide.graph.formats.zips import DAMAGE, is_common, open_zip
from lowtide.graph.onnx.facts import Array, Fact, Feeds
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.interface import DeclaredInput, declared_inputs

_SAVE_FIX = "Save it with numpy.savez('sample.npz', input_name=array, ...)."
_ARCHIVE_ERRORS = (*DAMAGE, ValueError, OverflowError, NotImplementedError, RuntimeError)


def checked_sample(given: Feeds, model: OnnxModel, defaults: Feeds | None = None) -> Feeds:
    """Arrays of another numeric type are converted, if no more than rounding is lost."""
    inputs = declared_inputs(model.ir)
    arrays = _matched(given, [each.name for each in inputs], defaults or {})
    for each in inputs:
        each.check_shape(arrays[each.name].shape, "The sample")
    sent = (each for each in inputs if each.name not in (defaults or {}))
    check_sample_size(Fact(each.dtype, arrays[each.name].shape) for each in sent)
    return {each.name: converted(arrays[each.name], each) for each in inputs}


def check_sample_size(inputs: Iterable[Fact]) -> None:
    if (size := sum(fact.nbytes for fact in inputs)) > limits.MOST_SAMPLE_BYTES:
        raise BadInput(
            f"At these sizes the inputs alone take {size >> 30:,} GiB, and the limit is "
            f"{limits.MOST_SAMPLE_BYTES >> 30} GiB. Give smaller sizes."
        )


def read_arrays(path: Path) -> Feeds:
    try:
        with open_zip(path) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > limits.MOST_SAMPLE_BYTES:
                raise BadInput(
                    f"The sample unpacks to more than {limits.MOST_SAMPLE_BYTES >> 30} GiB. "
                    "Give sizes with --dim or --shape in its place."
                )
            return {m.filename.removesuffix(".npy"): _array(archive, m) for m in members}
    except BadInput:
        raise
    except OSError as error:
        raise BadInput(
            f"The sample can't be read: {error.strerror or error}. {_SAVE_FIX}"
        ) from None
    except _ARCHIVE_ERRORS:
        raise BadInput(f"The sample is truncated or no .npz file. {_SAVE_FIX}") from None


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    if not is_common(member):
        raise BadInput(f"{member.filename} in the sample is not packed as numpy does. {_SAVE_FIX}")
    with archive.open(member) as file:
        try:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # A damaged header raises whatever Python's parser does.
            cause = (
                "holds pickled Python objects, which are never loaded"
                if "allow_pickle" in str(error)
                else "is damaged or no array"
            )
            raise BadInput(
                f"{member.filename} in the sample {cause}. Save arrays of numbers or of str."
            ) from None
    limits.check_shape(array.shape, f"{member.filename} in the sample")
    if array.size and not array.itemsize:  # A header alone could then claim any number of them.
        raise BadInput(f"{member.filename} in the sample has elements of no size. {_SAVE_FIX}")
    if array.dtype.kind == "U" and not _is_text(array):
        raise BadInput(f"{member.filename} in the sample holds invalid characters. {_SAVE_FIX}")
    return array


def _is_text(array: Array) -> bool:
    codes = array.ravel().view(f"{array.dtype.byteorder}u4")
    is_surrogate = (codes >= 0xD800) & (codes < 0xE000)
    return not (is_surrogate | (codes > sys.maxunicode)).any()


def _matched(arrays: Feeds, names: list[str], defaults: Feeds) -> Feeds:
    needed = [name for name in names if name not in defaults]
    if len(needed) == 1 and list(arrays) == ["arr_0"]:  # As numpy names an array given no name.
        return defaults | {needed[0]: arrays["arr_0"]}
    for name in arrays:
        if name not in names:
            raise BadInput(
                f"The sample has {name!r}, which the model doesn't take. {suggestion(name, names)}"
            )
    if missing := [name for name in needed if name not in arrays]:
        raise BadInput(f"The sample lacks {listing(missing)}. Give an array for every input.")
    return defaults | arrays


def converted(array: Array, declared: DeclaredInput) -> Array:
    if declared.dtype == ir.DataType.STRING:
        if array.dtype.kind == "S":
            array = np.asarray(np.strings.decode(array, "utf-8", "replace"))
        if array.dtype.kind == "U":
            return array.astype(object)
    elif array.dtype.kind in "biuf" or array.dtype == declared.dtype.numpy():
        with np.errstate(all="ignore"):
            cast = array.astype(declared.dtype.numpy(), order="C", copy=False)
        if cast is array or _is_faithful(array, cast, declared.dtype):
            return cast
    raise BadInput(
        f"The sample's {declared.name} is {array.dtype.name}, with values that the model's "
        f"{declared.dtype.name.lower()} can't hold. Save it in the model's type."
    )


def _is_faithful(array: Array, cast: Array, dtype: ir.DataType) -> bool:
    if dtype.is_floating_point():
        return np.array_equal(np.isfinite(array), np.isfinite(cast))
    return np.array_equal(array, cast)
