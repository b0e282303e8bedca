"""Finds wrong shapes that onnx's inference lets through, without running anything."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import onnx_ir as ir

from lowtide.graph.onnx.schemas import Known

Shape = tuple[int, ...]

_POOLS = ("AveragePool", "LpPool", "MaxPool")
_TOO_WIDE = "the window is larger than the padded input"


@dataclass(frozen=True)
class _Use:
    """Each method yields what is wrong with the inputs at `places`, of those that are given."""

    inputs: Mapping[int, Shape]
    output: Shape
    attributes: Mapping[str, Any]

    def has_shape(self, shape: Shape, *places: int) -> Iterator[str]:
        for at in places:
            if self.inputs.get(at, shape) != shape:
                yield f"input {at} must have the shape {list(shape)}"

    def broadcasts_to(self, shape: Shape, *places: int) -> Iterator[str]:
        for at in places:
            own = self.inputs.get(at, ())
            pairs = zip(reversed(own), reversed(shape), strict=False)
            if len(own) > len(shape) or any(size not in (1, whole) for size, whole in pairs):
                yield f"input {at} does not broadcast to {list(shape)}"


def shape_error(
    op: str, inputs: Known, outputs: Known, attributes: Mapping[str, ir.Attr]
) -> str | None:
    """What is wrong with the shapes of an operator that onnx has accepted, if anything."""
    if not outputs or outputs[0] is None:  # A window's negative size is inferred as no shape.
        return _TOO_WIDE if op in ("Conv", *_POOLS) else None
    if op not in _RULES:
        return None
    shapes = {at: info.shape for at, info in enumerate(inputs) if info}
    use = _Use(shapes, outputs[0].shape, {name: each.value for name, each in attributes.items()})
    return next(_RULES[op](use), None)


def _rearranges(use: _Use) -> Iterator[str]:
    if (before := prod(use.inputs[0])) != (after := prod(use.output)):
        yield f"the new shape has {after} elements, not {before}"


def _slides(use: _Use) -> Iterator[str]:
    if 0 in use.output[2:] and 0 not in use.inputs[0][2:]:
        yield _TOO_WIDE


def _filters(use: _Use, channels_read: int) -> Iterator[str]:
    x, weights = use.inputs[0], use.inputs[1]
    if x[1:2] != (channels_read,):
        yield f"the weights are for {channels_read} input channels"
    if tuple(use.attributes.get("kernel_shape", weights[2:])) != weights[2:]:
        yield f"kernel_shape must be that of the weights, {list(weights[2:])}"
    yield from use.has_shape(use.output[1:2], 2)
    yield from _slides(use)


def _scatters_slices(use: _Use) -> Iterator[str]:
    if places := use.inputs[1]:
        yield from use.has_shape(places[:-1] + use.inputs[0][places[-1] :], 2)


def _labels_scores(use: _Use) -> Iterator[str]:
    scores = use.inputs[0]
    yield from use.has_shape(scores[:1] + scores[2:], 1)
    yield from use.has_shape(scores[1:2], 2)


_RULES: Mapping[str, Callable[[_Use], Iterator[str]]] = {
    **dict.fromkeys(("DepthToSpace", "Reshape", "SpaceToDepth"), _rearranges),
    **dict.fromkeys(_POOLS, _slides),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), _labels_scores),
    **dict.fromkeys(
        ("LayerNormalization", "PRelu", "RMSNormalization"),
        lambda use: use.broadcasts_to(use.inputs[0], 1, 2),
    ),
    **dict.fromkeys(
        ("GroupNormalization", "InstanceNormalization"),
        lambda use: use.has_shape(use.inputs[0][1:2], 1, 2),
    ),
    "Clip": lambda use: use.broadcasts_to((1,), 1, 2),
    "Conv": lambda use: _filters(use, prod(use.inputs[1][1:2]) * use.attributes.get("group", 1)),
    "ConvTranspose": lambda use: _filters(use, prod(use.inputs[1][:1])),
    "Gemm": lambda use: use.broadcasts_to(use.output, 2),
    "ScatterElements": lambda use: use.has_shape(use.inputs[1], 2),
    "ScatterND": _scatters_slices,
}
