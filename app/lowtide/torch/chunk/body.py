"""Writes a stage's operators as the body of a loop, over pieces whose sizes are arguments."""

import math
import operator
from itertools import chain
from typing import Any

import sympy
import torch
from torch import Tensor, fx

from lowtide.torch.call import Call, is_tensor
from lowtide.torch.chunk.cost import ACCUMULATING, LoopCost, accumulates, has_gaps, is_fused
from lowtide.torch.chunk.cuts import (
    Cut,
    Placement,
    Size,
    Window,
    evaluated,
    expanded,
    shape_of,
    size_of,
)
from lowtide.torch.chunk.loop import Loop, Operand, Result, Span
from lowtide.torch.chunk.regions import Read
from lowtide.torch.chunk.rules import (
    RESHAPES,
    Split,
    is_sliced_along,
    narrow_port,
    needs_contiguous,
)
from lowtide.torch.chunk.scope import Value, views_behind
from lowtide.torch.chunk.stages import Stage
from lowtide.torch.decompositions import accumulator_type
from lowtide.torch.fusion import IS_FUSED
from lowtide.torch.operators import traced

aten = torch.ops.aten

_SHAPE_ARGUMENTS = ("size", "input_sizes")
"""These give the result's shape."""


def loop_of(cost: LoopCost, step: int) -> Loop:
    stage, scope = cost.stage, cost.stage.region.scope
    body = _Body(stage)
    return Loop(
        body=body.write(),
        operands=[
            Operand(cut, bool(cut and has_gaps(traced(it), cut))) for it, cut in stage.borders
        ],
        results=[_result(stage, value) for value in stage.outputs],
        sizes=list(body.sizes),
        symbols=list(scope.symbols),
        spans=body.spans,
        step=_at_any_size(stage, step),
        seconds=cost.seconds(step),
        scratch_bytes=cost.trip_bytes(step),
        is_worth_rerunning=stage.factor is None,
    )


def _result(stage: Stage, value: Value) -> Result:
    tensor, cut = stage.region.scope.tensor(value), stage.region.cut(value)
    layout = tuple(shape_of(tensor)), tuple(map(size_of, tensor.stride()))
    dtype = tensor.dtype if cut else accumulator_type(tensor.dtype)
    return Result(cut, *layout, dtype, tensor.device)


def _at_any_size(stage: Stage, step: int) -> Size:
    """The step that keeps the largest piece as large as it is at the traced sizes."""
    scope = stage.region.scope
    values = chain.from_iterable(map(scope.values_of, stage.nodes))
    cuts = {it: cut for it in values if (cut := stage.region.cut(it))}
    if (widest := max(cuts, key=scope.size_bytes, default=None)) is None:
        return step
    shape, cut = shape_of(scope.tensor(widest)), cuts[widest]
    shape[cut.axis] = cut.outer * cut.inner
    row = math.prod(shape)
    return step if isinstance(row, int) else sympy.floor(step * evaluated(row, scope.hints) / row)


class _Body:
    def __init__(self, stage: Stage) -> None:
        self.sizes: dict[Size, fx.Node] = {}
        self.spans: dict[Window, Span] = {}
        self._stage, self._scope = stage, stage.region.scope
        self._graph = fx.Graph()
        self._borders = {
            read: self._graph.placeholder(f"operand_{at}") for at, read in enumerate(stage.borders)
        }
        sums = (it for it in stage.outputs if not stage.region.cut(it))
        self._sums = {it: self._graph.placeholder(f"sum_{at}") for at, it in enumerate(sums)}
        self._pieces: dict[Value, fx.Node] = {}

    def write(self) -> fx.GraphModule:
        for node in self._stage.nodes:
            self._run(node)
        gathered = (value for value in self._stage.outputs if value not in self._sums)
        self._graph.output(tuple(self._pieces[value] for value in gathered))
        first = next(node for node in self._graph.nodes if node.op != "placeholder")
        for size in self.sizes.values():
            first.prepend(size)
        return fx.GraphModule({}, self._graph)

    def _run(self, node: fx.Node) -> None:
        region = self._stage.region
        operands = [self._read(read) for read in region.reads(node)]
        if needs_contiguous(region.call(node)):
            operands = [
                self._graph.call_function(aten.contiguous.default, (it,)) for it in operands
            ]
        if accumulates(self._stage, node):
            kernel = getattr(aten, ACCUMULATING[region.call(node).name]).default
            self._enter_windows(region.members[node])
            self._graph.call_function(kernel, (self._sums[node, 0], *operands))
            return
        self._call(region.call(node), region.members[node], operands)
        self._pieces[node, 0].meta[IS_FUSED] = is_fused(self._stage, node)
        for value in filter(self._sums.__contains__, self._scope.values_of(node)):
            self._graph.call_function(aten.add_.Tensor, (self._sums[value], self._pieces[value]))

    def _read(self, read: Read) -> fx.Node:
        """Views are taken afresh, so that none keeps a piece alive."""
        if read in self._borders:
            return self._borders[read]
        value = self._scope.base(read[0])
        cut = self._stage.region.placement(value)
        for view, index in reversed(views_behind(read[0])):
            assert isinstance(cut, Cut)
            call, split = self._scope.call(view), self._scope.split(view, 0, cut)
            assert call is not None
            assert split is not None
            self._call(call, split, [self._pieces[value]])
            value, cut = (view, index), split.results[index]
        return self._pieces[value]

    def _call(self, call: Call, split: Split, operands: list[fx.Node]) -> None:
        self._enter_windows(split)
        if call.name in RESHAPES:
            # A piece's strides may rule out a view that the whole tensor's allow.
            shape = self._shape(call.results[0], split.results[0])
            made = self._graph.call_function(aten.reshape.default, (*operands, shape))
        else:
            pieces = iter(operands)
            given = fx.map_arg(
                call.given, lambda it: next(pieces) if is_tensor(it) else self._number(it)
            )
            made = self._graph.call_function(
                call.target, *call.args_and_kwargs(dict(given) | self._piece_arguments(call, split))
            )
        for index in range(len(call.results)):
            is_one = not isinstance(traced(call.node), tuple | list)
            part = made if is_one else self._graph.call_function(operator.getitem, (made, index))
            self._pieces[call.node, index] = part

    def _piece_arguments(self, call: Call, split: Split) -> dict[str, Any]:
        """The arguments that say how large a tensor is, or where along the loop's axis."""
        arguments: dict[str, Any] = {
            name: self._shape(call.results[0], split.results[0])
            for name in _SHAPE_ARGUMENTS
            if name in call.arguments
        }
        cuts = split.cuts
        if "N" in call.arguments:
            arguments["N"] = self._shape(call.first, cuts[0])[0]
        if is_sliced_along(call, cuts[0]):
            part = narrow_port(call)
            narrow, wide = self.spans[cuts[part].window], self.spans[cuts[1 - part].window]
            start = narrow.start - wide.start
            end = start + cuts[part].outer * narrow.rows * cuts[part].inner
            arguments |= {"start": self._size(start), "end": self._size(end)}
        return arguments

    def _enter_windows(self, split: Split) -> None:
        for cut in split.cuts:
            if cut.window not in self.spans:
                start, rows = (sympy.Symbol(f"{it}{len(self.spans)}") for it in ("start", "rows"))
                self.spans[cut.window] = Span(start, rows)

    def _shape(self, tensor: Tensor, cut: Placement) -> list[int | fx.Node]:
        assert isinstance(cut, Cut)
        shape = shape_of(tensor)
        shape[cut.axis] = cut.outer * self.spans[cut.window].rows * cut.inner
        return [self._size(size) for size in shape]

    def _number(self, node: fx.Node) -> int | fx.Node:
        return self._size(size_of(traced(node)))

    def _size(self, size: Size) -> int | fx.Node:
        if isinstance(size := expanded(size), int):
            return size
        if size not in self.sizes:
            self.sizes[size] = self._graph.placeholder(f"size_{len(self.sizes)}")
        return self.sizes[size]
