"""The sizes of a model's inputs: those to optimize for, and smaller ones.

Smaller sizes serve to run a dynamic model that is too large as it is.
"""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import onnx_ir as ir

from lowtide.contract.errors import BadInput, BadOption, MissingDimensions
from lowtide.contract.limits import check_shape
from lowtide.contract.options import Options
from lowtide.contract.quantities import SizeRange
from lowtide.contract.wording import listing, suggestion
from lowtide.graph.buffers import MAX_TOTAL_BYTES
from lowtide.graph.onnx.decoders import Decoder, find_decoder
from lowtide.graph.onnx.dimensions import (
    STRIDE,
    Formulas,
    Point,
    declared_formulas,
    evaluated,
    free,
    free_names,
    is_leading,
    misfits,
    name_if_free,
    names_in,
    past_of,
    tied_by_graph,
)
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.interface import DeclaredInput, Dynamic, declared_inputs, shape_text
from lowtide.graph.onnx.operators import resize_sizes
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.symbolic import Dim, prove_shapes
from lowtide.graph.onnx.tensor_info import Feeds, ShapeEnv, TensorInfo

Sizes = dict[str, TensorInfo]
"""The type and shape of each real input, by name."""

_Shapes = Mapping[str, tuple[int, ...]]
_Ranges = Mapping[str, SizeRange]
_EXAMPLE_SIZES = (8, 512)
_STRIDES = (1, 2, 8, 16, 32, 64, 128)

_Group = tuple[str, int]
"""Dimensions that change together: their name, if they have one, and their size."""


@dataclass(frozen=True)
class InputRanges:
    """The sizes that requests may have: each input's shape, over ranges of free dimensions."""

    formulas: Formulas
    dtypes: Mapping[str, ir.DataType]
    ranges: _Ranges
    sampled: Point
    """Where the sample lies. What it does not say is at the top."""
    decoder: Decoder | None

    @property
    def top(self) -> Point:
        """The largest request. For some decoders that is a prompt, which has no past."""
        top = {name: sizes.high for name, sizes in self.ranges.items()}
        if self.decoder is None or self.decoder.extends_batches:
            return top
        is_batch = min(self.at(top)[self.decoder.tokens].shape[:2]) > 1
        past = names_in(past_of(self.decoder, self.formulas))
        return top | {name: self.ranges[name].low for name in past if is_batch}

    def rounded(self, point: Point) -> Iterator[Point]:
        """The point, and then points near it whose lengths are multiples of ever larger strides."""

        def near(name: str, stride: int) -> int:
            size, sizes = point[name], self.ranges[name]
            multiples = (size // stride * stride, size + -size % stride)
            is_length = sizes.varies and not is_leading(self.formulas, name)
            return next((n for n in multiples if is_length and n and n in sizes), size)

        points = (tuple(near(name, stride) for name in point) for stride in _STRIDES)
        return (dict(zip(point, each, strict=True)) for each in dict.fromkeys(points))

    def at(self, point: Point) -> Sizes:
        return {
            name: TensorInfo(self.dtypes[name], tuple(evaluated(dim, point) for dim in shape))
            for name, shape in self.formulas.items()
        }


@dataclass(frozen=True)
class _Axis:
    """A dynamic axis of an input."""

    input: str
    index: int
    name: str
    formula: Dim
    sampled: int | None
    """Its size in the sample, or in the option `shapes`."""

    @property
    def is_free(self) -> bool:
        return self.formula == free(self.name)


def resolve_sizes(model: OnnxModel, options: Options, sample: Feeds | None) -> Sizes:
    """The sizes to optimize for, which are at the top of any ranges."""
    found = resolve_ranges(model, options.dim_ranges, whole_shapes(model, options, sample or {}))
    return found.at(found.top)


def resolve_ranges(model: OnnxModel, dims: _Ranges, shapes: _Shapes) -> InputRanges:
    """What `dims` and the whole `shapes` give, which must agree where they overlap."""
    inputs = [
        replace(each, dimensions=each.dimensions_at(len(shapes[each.name])))
        if each.name in shapes
        else each
        for each in declared_inputs(model.ir)
    ]
    dims, decoder = _with_full_names(dims, inputs), find_decoder(model.ir)
    formulas = declared_formulas(inputs, decoder)
    sampled, top = _points(inputs, formulas, decoder, dims, shapes)
    if set(free_names(formulas)) - top.keys() or any(each.varies for each in dims.values()):
        formulas = tied_by_graph(model.ir, inputs, formulas, dims)
        sampled, top = _points(inputs, formulas, decoder, dims, shapes)
    _check_complete(inputs, formulas, top)
    ranges = {name: dims.get(name, SizeRange(size, size)) for name, size in top.items()}
    for axis in _axes(inputs, formulas, shapes):
        if own := _overruling(axis, dims, sampled, top):
            name = axis.name if axis.name in dims else f"axis {axis.index} of {axis.input}"
            shape = formulas[axis.input]
            formulas[axis.input] = (*shape[: axis.index], free(name), *shape[axis.index + 1 :])
            ranges[name] = own
    dtypes, used = {each.name: each.dtype for each in inputs}, free_names(formulas)
    ranges = {name: ranges[name] for name in used}
    sampled = {name: sampled.get(name, sizes.high) for name, sizes in ranges.items()}
    return _trimmed(model, _checked(InputRanges(formulas, dtypes, ranges, sampled, decoder)))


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


def _with_full_names(dims: _Ranges, inputs: list[DeclaredInput]) -> _Ranges:
    """The first words of a name will do, as `batch` does for `batch_size`, if one name has them."""
    names = dict.fromkeys(d.name for each in inputs for d in _dynamic(each))
    found: dict[str, SizeRange] = {}
    for given, sizes in dims.items():
        longer = [n for n in names if n.startswith(f"{given}_") and n.isidentifier()]
        if given not in names and (len(longer) != 1 or longer[0] in (*dims, *found)):
            fix = suggestion(given, names) if names else "It has none: leave out the option dims."
            raise BadOption(f"The model has no dynamic dimension {given!r}. {fix}")
        found[given if given in names else longer[0]] = sizes
    return found


def whole_shapes(model: OnnxModel, options: Options, sample: Feeds) -> _Shapes:
    """Those of the sample and of the option `shapes`."""
    inputs = declared_inputs(model.ir)
    names = [each.name for each in inputs]
    for name in options.shapes:
        if name not in names:
            raise BadOption(f"The model has no input {name!r}. {suggestion(name, names)}")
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


def _axes(inputs: list[DeclaredInput], formulas: Formulas, shapes: _Shapes) -> list[_Axis]:
    def axis(name: str, index: int, dimension: Dynamic) -> _Axis:
        sampled = shapes[name][index] if name in shapes else None
        return _Axis(name, index, dimension.name, formulas[name][index], sampled)

    return [
        axis(each.name, index, dimension)
        for each in inputs
        for index, dimension in enumerate(each.dimensions or ())
        if isinstance(dimension, Dynamic)
    ]


def _points(
    inputs: list[DeclaredInput],
    formulas: Formulas,
    decoder: Decoder | None,
    dims: _Ranges,
    shapes: _Shapes,
) -> tuple[Point, Point]:
    """The free dimensions that are known: as the sample has them, and at the top."""
    axes, names = _axes(inputs, formulas, shapes), free_names(formulas)
    sampled: dict[str, int] = {}
    for axis in sorted(axes, key=lambda axis: not axis.is_free):
        if axis.sampled is None:
            continue
        if axis.is_free or axis.name not in names:
            _check_within(axis.name, axis.sampled, dims, axis.input)
        if name := name_if_free(axis.formula):
            sampled.setdefault(name, axis.sampled)
    tops = {name: sizes.high for name, sizes in dims.items() if name in names}
    if decoder:
        sampled = _implied(decoder, formulas, axes, dims, tops | sampled) | sampled
    return tops | sampled, sampled | tops


def _implied(
    decoder: Decoder, formulas: Formulas, axes: list[_Axis], dims: _Ranges, known: Point
) -> dict[str, int]:
    """A decoder's past is what its total leaves. By default it reads one prompt, with no past."""
    (batch, new), past = formulas[decoder.tokens][:2], past_of(decoder, formulas)
    implied = {name: 1 for name in names_in(batch) if name not in known}
    if (name := name_if_free(past)) is None:
        return implied
    if any(axis.formula == past and axis.sampled is not None for axis in axes):
        return implied
    for axis in (each for each in axes if each.formula == past + new):
        total = axis.sampled
        if total is None and axis.name in dims and not {axis.name, name} & known.keys():
            total = dims[axis.name].high
        if total is not None and known.keys() >= set(names_in(new)):
            implied[name] = max(total - evaluated(new, known), 0)
            _check_within(name, implied[name], dims, axis.input)
            return implied
    return implied | ({name: 0} if names_in(new) and name not in known else {})


def _check_within(name: str, size: int, dims: _Ranges, source: str) -> None:
    if (sizes := dims.get(name)) is None or size in sizes:
        return
    if sizes.varies:
        raise BadInput(
            f"The shape or sample of {source} has {name} at {size}, outside the range {sizes} "
            "that option dims gives it. Widen the range, or give a sample within it."
        )
    raise BadInput(
        f"Option dims sets {name} to {sizes}, but the shape or sample of {source} has {size} "
        "there. Leave out one of the two."
    )


def _overruling(axis: _Axis, dims: _Ranges, sampled: Point, top: Point) -> SizeRange | None:
    """The sizes that were given for an axis, if its formula has others.

    Exporters reuse a name for unrelated sizes, and a mask that broadcasts may stay at 1.
    """
    sizes = dims.get(axis.name) if axis.name not in top else None
    if sizes and sizes.high != evaluated(axis.formula, top):
        if sizes.varies:
            others = listing(names_in(axis.formula)) or "the model's weights"
            raise BadOption(
                f"{axis.name} follows from {others}, so it can't have the range {sizes} of its "
                "own. Leave it out of dims."
            )
        return sizes
    if axis.sampled is None or axis.sampled == evaluated(axis.formula, sampled):
        return None
    return None if axis.name in dims and axis.is_free else SizeRange(axis.sampled, axis.sampled)


def _checked(found: InputRanges) -> InputRanges:
    for name, info in found.at(found.top).items():
        if min(info.shape, default=0) < 0:
            raise BadOption(
                f"At these sizes {name} would have the shape {shape_text(info.shape)}. "
                "Give larger ones."
            )
        check_shape(info.shape, name)
    return found


def _trimmed(model: OnnxModel, found: InputRanges) -> InputRanges:
    """Each range ends at a size that the model takes, which may have to be a multiple of 32."""
    top, *rounded = found.rounded(found.top)

    def fits(point: Point) -> bool:
        return not misfits(model.ir, infer_shapes(model.ir, found.at(point)))

    best = next(filter(fits, [top, *rounded]), top) if rounded else top
    lowered = {n: replace(found.ranges[n], high=size) for n, size in best.items() if size < top[n]}
    return replace(found, ranges={**found.ranges, **lowered})


def _check_complete(inputs: list[DeclaredInput], formulas: Formulas, known: Point) -> None:
    asked: dict[str, _Axis] = {}
    for axis in _axes(inputs, formulas, {}):
        if axis.is_free and axis.name not in known:
            asked.setdefault(axis.name, axis)
    missing = [name for name in free_names(formulas) if name not in known]
    sizes = {name: _EXAMPLE_SIZES[name not in asked or asked[name].index > 0] for name in missing}
    sentences: list[str] = []
    examples: list[_Example] = []
    for each in inputs:
        if each.dimensions is None:
            sentences.append(f"{each.name} has no declared shape.")
            examples.append(_Example("shapes", each.name, "x".join(map(str, _EXAMPLE_SIZES))))
        elif new := [Dynamic(n) for n, axis in asked.items() if axis.input == each.name]:
            noun = "dynamic dimensions" if len(new) > 1 else "the dynamic dimension"
            sentences.append(f"{each.name} has {noun} {listing([d.name for d in new])}.")
            examples += _examples(each, new, formulas, {**sizes, **known})
    if sentences:
        raise MissingDimensions(f"{' '.join(sentences)} {_how_to_give(examples)}", list(asked))


class _Example(NamedTuple):
    option: Literal["dims", "shapes"]
    name: str
    size: int | str


def _examples(
    declared: DeclaredInput, new: list[Dynamic], formulas: Formulas, sizes: Point
) -> list[_Example]:
    if set(new) <= set(_dynamic(declared)):
        return [_Example("dims", dimension.name, sizes[dimension.name]) for dimension in new]
    shape = (evaluated(dim, sizes) for dim in formulas[declared.name])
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
    return max(STRIDE, half // STRIDE * STRIDE) if size > STRIDE else half
