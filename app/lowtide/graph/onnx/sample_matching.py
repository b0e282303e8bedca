"""A user's arrays, matched to a model's inputs by name, shape and type."""

from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

from lowtide.contract import limits
from lowtide.contract.errors import BadInput
from lowtide.contract.wording import listing, suggestion
from lowtide.graph.formats.text import quoted
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.interface import DeclaredInput, declared_inputs
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.tensor_info import Array, Feeds, TensorInfo

Warn = Callable[[str], object]


def checked_sample(
    given: Feeds, model: OnnxModel, defaults: Feeds | None = None, warn: Warn = lambda _: None
) -> Feeds:
    """Arrays of another numeric type are converted, if no more than rounding is lost."""
    inputs, defaults = declared_inputs(model.ir), defaults or {}
    arrays = defaults | by_input(given, model, warn, optional=defaults)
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
    """Real numbers may be rounded to real numbers. Whole ones may be ids, so they must be exact."""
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
