"""Tells from the inputs' sizes whether a request is large enough to need a rewrite's loops.

The original's live bytes are a polynomial in the lengths of the inputs' axes, which the model
evaluates. Both paths behind the guard give the same answers, so that may be an estimate.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import accumulate, zip_longest
from operator import attrgetter

import numpy as np
import onnx_ir as ir

from lowtide.graph.lifetimes import buffers_of, listed, peak_and_outputs
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import random_nodes
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.symbolic.dims import Atom, Dim, Symbol, hint, terms
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.builder import Term, TermBuilder
from lowtide.passes.chunk import symbolic_sizes
from lowtide.passes.chunk.sizes import Tensor
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.passes.small_requests import Axis, dynamic_axes

_Growth = Mapping[tuple[Axis, ...], float]
"""A polynomial in the lengths of axes: the factor of each product of them."""

_WORKING_SHARE = 1 / 3
"""Of the rewritten model's peak. The original path leaves other gaps in the same arena, so it gets
only so much, unless a small request needs more."""

_SIZE_GUARD = "lowtide.size_guard"
"""In the metadata of the node that tells whether a request is large."""


@dataclass(frozen=True, eq=False)
class SizeGuard:
    """A request is large if the original would hold more than `most_bytes` for it."""

    original: SizedModel
    held_bytes: _Growth
    most_bytes: float

    def is_large(self, build: TermBuilder, graph: ir.Graph) -> Term:
        """It takes a few nodes, however many terms the polynomial has."""
        inputs = {name_of(value): build.of(value) for value in graph.inputs}
        names = sorted({axis.input for product in self.held_bytes for axis in product})
        ranks = {name: self.original.inputs[name].rank for name in names}
        places = [(name, at) for name, rank in ranks.items() for at in range(rank)]
        shapes = (_shape(inputs[name], rank) for name, rank in ranks.items())
        lengths_and_one = build.term(build.joined(*shapes, 1)).cast(ir.DataType.FLOAT)
        rows = ([places.index((a.input, a.position)) for a in it] for it in self.held_bytes)
        columns = zip_longest(*rows, fillvalue=len(places))
        products = reduce(Term.__mul__, (lengths_and_one.op("Gather", it) for it in columns))
        factors = np.array([*self.held_bytes.values()], np.float32)
        is_large = (products * factors).op("ReduceSum", keepdims=0) > self.most_bytes
        build.nodes[-1].metadata_props[_SIZE_GUARD] = f"{self.most_bytes:.0f} bytes"
        return is_large


def size_guard(program: OnnxProgram) -> SizeGuard | None:
    """None if no threshold parts a small request from the sample, or no node may be repeated."""
    if program.loops is None or random_nodes((original := program.loops.source).model.ir):
        return None
    held_bytes = original.analysis(_held_bytes)
    small_bytes = _evaluated(held_bytes, attrgetter("small_length"))
    sample_bytes = _evaluated(held_bytes, attrgetter("length"))
    own_bytes, _ = peak_and_outputs(program.graph, buffers_of(program.graph, program.schedule))
    most_bytes = min(max(_WORKING_SHARE * own_bytes, 2 * small_bytes), own_bytes, sample_bytes / 2)
    return SizeGuard(original, held_bytes, most_bytes) if small_bytes < most_bytes else None


def with_every_request_large(model: OnnxModel) -> OnnxModel | None:
    """So that the loops can be verified on small inputs too. None for a model with no guard."""
    if not any(_SIZE_GUARD in node.metadata_props for node in model.ir.graph):
        return None
    clone = clone_model(model)
    guard = next(node for node in clone.ir.graph if _SIZE_GUARD in node.metadata_props)
    below_any = ir.val(f"{guard.name}:none", const_value=ir.tensor(np.array(-1, np.float32)))
    clone.ir.graph.register_initializer(below_any)
    guard.replace_input_with(1, below_any)
    return clone


def _held_bytes(sized: SizedModel) -> _Growth:
    """A bound on what is live besides the outputs: each term with its largest factor at any step.

    A term that the inputs outweigh is left out. So a decoding step is small with any cache.
    """
    graph, tensors = sized.graph, sized.analysis(symbolic_sizes).tensors
    axes, steps = _InAxes(dynamic_axes(sized)), len(graph.nodes)
    changes: defaultdict[tuple[Axis, ...], list[float]] = defaultdict(lambda: [0.0] * (steps + 1))
    for buffer in buffers_of(graph, listed(graph)):
        # Working space is taken to grow as its node's result does.
        like = tensors.get(buffer.id) or tensors.get(graph.nodes[buffer.lower].outputs[0])
        if like and buffer.id not in graph.outputs:
            scale = buffer.size / like.nbytes if like.nbytes else 1
            for product, factor in axes.bytes_of(like).items():
                changes[product][buffer.lower] += scale * factor
                changes[product][buffer.upper] -= scale * factor
    fed = _sum(axes.bytes_of(tensors[name]) for name in sized.inputs if name in tensors)
    peaks = {product: max(accumulate(each)) for product, each in changes.items()}
    return {product: peak for product, peak in peaks.items() if peak > fed.get(product, 0)}


class _InAxes:
    """Restates symbolic sizes in the inputs' axes. Those of one name and length count as one."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        first = {(axis.name, axis.length): axis for axis in reversed(axes)}
        self._axes = {(axis.input, axis.position): first[axis.name, axis.length] for axis in axes}
        self._longest = max(self._axes.values(), key=attrgetter("length"), default=None)
        self._size = cache(self._unrounded)

    def bytes_of(self, tensor: Tensor) -> _Growth:
        element = TensorInfo(tensor.dtype, ())
        return _product(element.nbytes, (self._size(extent.dim) for extent in tensor.shape))

    def _unrounded(self, dim: Dim) -> _Growth:
        """It also leaves out what is subtracted."""
        return _sum(
            _product(factor, map(self._atom, atoms)) for atoms, factor in terms(dim) if factor > 0
        )

    def _atom(self, atom: Atom) -> _Growth:
        """A size that only a run can tell is taken to grow with the longest axis."""
        if not isinstance(atom, Symbol):
            return _product(1 / max(hint(atom.divisor), 1), [self._size(atom.dividend)])
        if atom.kind == "size" and (axis := self._axes.get((atom.value, atom.index))):
            return {(axis,): 1}
        if self._longest and self._longest.length:
            return {(self._longest,): abs(atom.hint) / self._longest.length}
        return {(): abs(atom.hint)}


def _shape(tensor: Term, rank: int) -> Term:
    """An input that declares no rank may come in another, so its shape is padded or cut to fit."""
    shape = tensor.op("Shape")
    if tensor.value.shape is not None:
        return shape
    return shape.op("Concat", [1] * rank, axis=0)[:rank]


def _sum(parts: Iterable[_Growth]) -> _Growth:
    total: defaultdict[tuple[Axis, ...], float] = defaultdict(float)
    for part in parts:
        for product, factor in part.items():
            total[product] += factor
    return total


def _product(factor: float, parts: Iterable[_Growth]) -> _Growth:
    total: _Growth = {(): factor}
    for part in parts:
        pairs = ((a + b, x * y) for a, x in total.items() for b, y in part.items())
        total = _sum({tuple(sorted(axes)): each} for axes, each in pairs)
    return total


def _evaluated(growth: _Growth, length: Callable[[Axis], int]) -> float:
    return sum(factor * math.prod(map(length, axes)) for axes, factor in growth.items())
