"""The sizes of a model's inputs: those to optimize for, and smaller ones.

Smaller sizes serve to run a dynamic model that is too large as it is.
"""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import onnx_ir as ir

from lowtide.contract.errors import BadInput, BadOption, MissingDimensions
from lowtide.contract.limits import check_shape
from lowtide.contract.options import Options
from lowtide.contract.wording import listing, suggestion
from lowtide.graph.buffers import MAX_TOTAL_BYTES
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.interface import DeclaredInput, Dynamic, declared_inputs, shape_text
from lowtide.graph.onnx.operators import resize_sizes
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.symbolic import prove_shapes
from lowtide.graph.onnx.tensor_info import Feeds, ShapeEnv, TensorInfo

Sizes = dict[str, TensorInfo]
"""The type and shape of each real input, by name."""

_Shapes = Mapping[str, tuple[int, ...]]
_EXAMPLE_SIZES = (8, 512)

_Group = tuple[str, int]
"""Dimensions that change together: their name, if they have one, and their size."""

_STRIDE = 32  # Five halvings, as most convolutional networks have.


def resolve_sizes(model: OnnxModel, options: Options, sample: Feeds | None) -> Sizes:
    """The sizes that `dims`, `shapes` and the sample give, which must agree where they overlap.

    Exporters reuse a name for unrelated sizes, so whole shapes may differ in a named dimension.
    """
    inputs = declared_inputs(model.ir)
    _check_names(inputs, options)
    shapes = _whole_shapes(inputs, options, sample or {})
    known = _dimension_sizes(inputs, shapes, options.dims)
    _check_complete([each for each in inputs if each.name not in shapes], known)
    sizes = {}
    for each in inputs:
        filled = (d if isinstance(d, int) else known[d.name] for d in each.dimensions or ())
        shape = shapes[each.name] if each.name in shapes else tuple(filled)
        check_shape(shape, each.name)
        sizes[each.name] = TensorInfo(each.dtype, shape)
    return sizes


def check_shapes(env: ShapeEnv) -> None:
    """Refuses shapes too large for a plan, which counts in 64 bits. A tiny file can ask for any."""
    for value, info in env.items():
        check_shape(info.shape, f"Value {name_of(value)}")
    if sum(info.nbytes for info in env.values()) > MAX_TOTAL_BYTES:
        raise BadInput("The values add up to more than the limit of 64 PiB. Give smaller sizes.")


def is_dynamic(model: OnnxModel) -> bool:
    return any(each.dimensions is None or _dynamic(each) for each in declared_inputs(model.ir))


def freeze(model: OnnxModel, sizes: Mapping[str, TensorInfo]) -> OnnxModel:
    """A clone whose inputs declare these sizes, as do the outputs whose sizes follow from them."""
    frozen = clone_model(model)
    env = infer_shapes(frozen.ir, sizes)
    for value in filter(env.__contains__, real_inputs(frozen.ir)):
        value.shape = ir.Shape(env[value].shape)
    proven = prove_shapes(frozen.ir, env)
    for value in filter(proven.__contains__, frozen.ir.graph.outputs):
        if info := proven[value].info:
            value.shape = ir.Shape(info.shape)
    # Once it knows the rank of a Resize's data, onnxruntime needs the one valid length of sizes.
    for node, target in resize_sizes(frozen.ir.graph):
        if node.inputs[0] in proven and target.producer() and target in env:
            env[target].declare(target)
    return frozen


def _dynamic(declared: DeclaredInput) -> list[Dynamic]:
    return [each for each in declared.dimensions or () if isinstance(each, Dynamic)]


def _check_names(inputs: list[DeclaredInput], options: Options) -> None:
    names = [each.name for each in inputs]
    for name in options.shapes:
        if name not in names:
            raise BadOption(f"The model has no input {name!r}. {suggestion(name, names)}")
    dimensions = dict.fromkeys(d.name for each in inputs for d in _dynamic(each))
    for name in options.dims:
        if name not in dimensions:
            fix = suggestion(name, dimensions) if dimensions else "It has none: leave out --dim."
            raise BadOption(f"The model has no dynamic dimension {name!r}. {fix}")


def _whole_shapes(inputs: list[DeclaredInput], options: Options, sample: Feeds) -> _Shapes:
    shapes = {name: array.shape for name, array in sample.items()}
    for each in inputs:
        if each.name in shapes:
            each.check_shape(shapes[each.name], "The sample")
        if (shape := options.shapes.get(each.name)) is not None:
            each.check_shape(shape, "Option shapes")
            if shapes.setdefault(each.name, shape) != shape:
                raise BadInput(
                    f"Option shapes gives {each.name} the shape {shape_text(shape)}, but in the "
                    f"sample it is {shape_text(shapes[each.name])}. Leave out one of the two."
                )
    return shapes


def _dimension_sizes(
    inputs: list[DeclaredInput], shapes: _Shapes, dims: Mapping[str, int]
) -> dict[str, int]:
    """The dimensions in `dims`, and those on which all whole shapes agree."""
    seen: defaultdict[str, set[int]] = defaultdict(set)
    for each in inputs:
        for dimension, size in zip(each.dimensions or (), shapes.get(each.name, ()), strict=False):
            if isinstance(dimension, int):
                continue
            if dims.get(dimension.name, size) != size:
                raise BadInput(
                    f"Option dims sets {dimension.name} to {dims[dimension.name]}, but the shape "
                    f"or sample of {each.name} has {size} there. Leave out one of the two."
                )
            seen[dimension.name].add(size)
    return {**{name: min(sizes) for name, sizes in seen.items() if len(sizes) == 1}, **dims}


def _check_complete(inputs: list[DeclaredInput], known: Mapping[str, int]) -> None:
    sentences: list[str] = []
    examples: list[_Example] = []
    missing: dict[str, int] = {}
    for each in inputs:
        if each.dimensions is None:
            sentences.append(f"{each.name} has no declared shape.")
            examples.append(_Example("shapes", each.name, "x".join(map(str, _EXAMPLE_SIZES))))
            continue
        new = [
            d
            for d in dict.fromkeys(_dynamic(each))
            if d.name not in known and d.name not in missing
        ]
        if not new:
            continue
        missing |= {d.name: _EXAMPLE_SIZES[each.dimensions.index(d) > 0] for d in new}
        noun = "dynamic dimensions" if len(new) > 1 else "the dynamic dimension"
        sentences.append(f"{each.name} has {noun} {listing([d.name for d in new])}.")
        examples += _examples(each, new, {**missing, **known})
    if sentences:
        raise MissingDimensions(f"{' '.join(sentences)} {_how_to_give(examples)}", list(missing))


class _Example(NamedTuple):
    option: Literal["dims", "shapes"]
    name: str
    size: int | str


def _examples(
    declared: DeclaredInput, new: list[Dynamic], sizes: Mapping[str, int]
) -> list[_Example]:
    if all(dimension.named for dimension in new):
        return [_Example("dims", dimension.name, sizes[dimension.name]) for dimension in new]
    shape = (d if isinstance(d, int) else sizes[d.name] for d in declared.dimensions or ())
    return [_Example("shapes", declared.name, "x".join(map(str, shape)))]


def _how_to_give(examples: list[_Example]) -> str:
    flags: list[str] = []
    options: dict[str, dict[str, int | str]] = {}
    for option, name, size in examples:
        flags += f"--{option.removesuffix('s')}", f"{name}={size}"
        options.setdefault(option, {})[name] = size
    return (
        f"Give the sizes to optimize for: {shlex.join(flags)}, or --inputs sample.npz. "
        f"Over HTTP or in Python, the options are {json.dumps(options, ensure_ascii=False)}."
    )


def halved_sizes(model: OnnxModel, sizes: Mapping[str, TensorInfo]) -> Iterator[Sizes]:
    """Ever smaller sizes. The longest dimension is halved first, so that all stay long.

    Dimensions of one size stay equal if they have the same name or none.
    """
    inputs = {i.name: list(_groups(i, sizes[i.name].shape)) for i in declared_inputs(model.ir)}
    groups = (each for shape in inputs.values() for each in shape if isinstance(each, tuple))
    chosen = {group: group[1] for group in sorted(groups, key=lambda group: group[1])}

    def size(each: int | _Group) -> int:
        return each if isinstance(each, int) else chosen[each]

    while chosen and chosen[longest := max(chosen, key=size)] > 1:
        chosen[longest] = _halved(chosen[longest])
        yield {n: TensorInfo(sizes[n].dtype, tuple(map(size, s))) for n, s in inputs.items()}


def _groups(declared: DeclaredInput, shape: tuple[int, ...]) -> Iterator[int | _Group]:
    for dimension, size in zip(declared.dimensions_at(len(shape)), shape, strict=True):
        if isinstance(dimension, int):
            yield size
        else:
            yield dimension.name if dimension.named else "", size


def _halved(size: int) -> int:
    half = -(-size // 2)
    return max(_STRIDE, half // _STRIDE * _STRIDE) if size > _STRIDE else half
