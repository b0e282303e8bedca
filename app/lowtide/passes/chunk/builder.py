"""The builder for loops: it records shapes, and does the arithmetic that finds a chunk's bounds.

Every value that it makes gets an entry in `Sizes`, because a loop's body is planned again.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import FAR
from lowtide.graph.onnx.symbolic import Dim
from lowtide.graph.onnx.symbolic.dims import Atom, Symbol, is_nonnegative, terms
from lowtide.graph.onnx.tensor_info import Array
from lowtide.passes.builder import INLINED_BYTES, Builder
from lowtide.passes.chunk.sizes import Extent, Sizes, Tensor

Index = int | ir.Value
"""An integer: known now, or an int64 tensor of shape [1] that the model computes."""


@dataclass
class SizedBuilder(Builder):
    """Folds arithmetic on known indices, and computes each unknown one only once."""

    opset: int
    sizes: Sizes
    sources: Mapping[str, ir.Value] | None = None
    """The values that symbols are read from, by name. An excerpt has none, and so captures what
    would be computed from them."""

    def op(self, op_type: str, *inputs: ir.Value | None, like: Tensor, **attrs: Any) -> ir.Value:
        """`like` is the type and shape of the one output."""
        output = self.emit(op_type, *inputs, **attrs)
        self.sizes[output] = like
        return output

    def vector(self, length: int = 1, dtype: ir.DataType = ir.DataType.INT64) -> Tensor:
        return Tensor(dtype, (Extent.of(length),))

    def index_op(self, op_type: str, *inputs: ir.Value, length: int = 1, **attrs: Any) -> ir.Value:
        """An operation on indices, which gives an int64 vector of that length."""
        output = self.emit_once(op_type, *inputs, **attrs)
        self.sizes[output] = self.vector(length)
        return output

    def constant(self, data: Array) -> ir.Value:
        output, shape = super().constant(data), tuple(map(Extent.of, data.shape))
        dtype = ir.DataType.from_numpy(data.dtype)
        self.sizes[output] = Tensor(dtype, shape, data, constant=True, contents=data)
        return output

    def captured(self, value: ir.Value) -> ir.Value:
        """A value from outside this scope or, if it is a small constant, a copy inside."""
        tensor = self.sizes.get(value)
        if tensor is None or tensor.data is None or tensor.nbytes > INLINED_BYTES:
            return value
        return self.constant(tensor.data)

    def ints(self, *entries: Index) -> ir.Value:
        """The entries as one int64 vector."""
        if all(isinstance(entry, int) for entry in entries):
            return self.constant(np.array(entries, np.int64))
        parts = [self.ints(entry) if isinstance(entry, int) else entry for entry in entries]
        if len(parts) == 1:
            return parts[0]
        return self.index_op("Concat", *parts, length=len(parts), axis=0)

    def add(self, a: Index, b: Index) -> Index:
        if b == 0:
            return a
        return b if a == 0 else self._binary("Add", operator.add, a, b)

    def sub(self, a: Index, b: Index) -> Index:
        return a if b == 0 else self._binary("Sub", operator.sub, a, b)

    def mul(self, a: Index, b: Index) -> Index:
        if b == 1:
            return a
        return b if a == 1 else self._binary("Mul", operator.mul, a, b)

    def div(self, a: Index, b: Index) -> Index:
        """Rounds towards zero, as ONNX does."""
        return a if b == 1 else self._binary("Div", lambda a, b: abs(a) // b * np.sign(a), a, b)

    def ceil_div(self, a: Index, b: Index) -> Index:
        return self.div(self.add(a, self.sub(b, 1)), b)

    def min(self, a: Index, b: Index) -> Index:
        return self._pick("Min", min, a, b)

    def max(self, a: Index, b: Index) -> Index:
        return self._pick("Max", max, a, b)

    def select(self, condition: ir.Value | None, then: Index, otherwise: Index) -> Index:
        """`then` if the condition holds or is None, else `otherwise`."""
        if condition is None or then == otherwise:
            return then
        return self.index_op("Where", condition, self.ints(then), self.ints(otherwise))

    def shape(self, value: ir.Value) -> ir.Value:
        return self.index_op("Shape", value, length=len(self.sizes[value].shape))

    def part_of_shape(self, shape: ir.Value, reader: ir.Node) -> ir.Value:
        """What a Shape node gives, if its input has that shape."""
        first, stop = reader.attributes.get_int("start", 0), reader.attributes.get_int("end", FAR)
        return self.slice(shape, 0, first, stop, self.sizes[reader.outputs[0]])

    def count(self, first: Index, stop: Index, extent: Extent) -> ir.Value:
        bounds = map(self.scalar, (first, stop, 1))
        return self.op("Range", *bounds, like=Tensor(ir.DataType.INT64, (extent,)))

    def entry(self, vector: ir.Value, position: int) -> Index:
        if (data := self.sizes[vector].data) is not None:
            return int(data[position])
        return self.index_op("Gather", vector, self.ints(position))

    def length(self, value: ir.Value, axis: int) -> Index:
        extent = self.sizes[value].shape[axis]
        return extent.size if extent.fixed else self.entry(self.shape(value), axis)

    def size(self, dim: Dim) -> Index:
        """Computes a readable size. That can't raise an error, even where its guards fail."""
        if self.sources is None and not isinstance(dim, int):
            self.sizes[declared := self.value("size")] = self.vector()
            return declared
        total: Index = 0
        for atoms, factor in terms(dim):
            factors: list[Index] = [*map(self._atom, atoms), factor]
            total = self.add(total, reduce(self.mul, factors))
        return total

    def count_true(self, flags: ir.Value) -> ir.Value:
        length = self.sizes[flags].shape[0].size
        ones = self.index_op("Cast", flags, length=length, to=ir.DataType.INT64)
        return self.op("ReduceSum", ones, like=Tensor(ir.DataType.INT64, ()), keepdims=0)

    def with_entry(self, vector: ir.Value, position: int, entry: Index) -> ir.Value:
        tensor = self.sizes[vector]
        here = np.arange(length := tensor.shape[0].size) == position % length
        if tensor.data is not None and isinstance(entry, int):
            return self.constant(np.where(here, entry, tensor.data))
        return self.index_op("Where", self.constant(here), self.ints(entry), vector, length=length)

    def scalar(self, index: Index) -> ir.Value:
        if isinstance(index, int):
            return self.constant(np.array(index, np.int64))
        return self.op("Squeeze", index, like=Tensor(ir.DataType.INT64, ()))

    def slice(self, x: ir.Value, axis: int, start: Index, stop: Index, like: Tensor) -> ir.Value:
        return self.op("Slice", x, self.ints(start), self.ints(stop), self.ints(axis), like=like)

    def padded(self, x: ir.Value, axis: int, front: Index, back: Index, like: Tensor) -> ir.Value:
        """With that many rows of zeros at the two ends of the axis."""
        rank = len(like.shape)
        pads = self.with_entry(self.ints(*[0] * 2 * rank), axis, front)
        return self.op("Pad", x, self.with_entry(pads, rank + axis, back), like=like)

    def with_axes(
        self, op_type: str, x: ir.Value, axes: Sequence[int], like: Tensor, **attrs: Any
    ) -> ir.Value:
        """An operator whose `axes` moved from an attribute to an input at some opset."""
        moved = 13 if op_type in ("Squeeze", "Unsqueeze", "ReduceSum") else 18
        if self.opset >= moved:
            return self.op(op_type, x, self.ints(*axes), like=like, **attrs)
        return self.op(op_type, x, like=like, axes=list(axes), **attrs)

    def _atom(self, atom: Atom) -> Index:
        if isinstance(atom, Symbol):
            return self._read(atom)
        dividend, divisor = self.size(atom.dividend), self.max(self.size(atom.divisor), 1)
        if not is_nonnegative(atom.dividend):  # Div rounds towards zero, and Mod does not.
            rest = self.index_op("Mod", self.ints(dividend), self.ints(divisor))
            dividend = self.sub(dividend, rest)
        return self.div(dividend, divisor)

    def _read(self, symbol: Symbol) -> Index:
        assert self.sources is not None
        source = self.sources[symbol.value]
        if symbol.kind == "rank":
            return self.index_op("Shape", self.shape(source))
        tensor = self.sizes[source]
        if symbol.kind == "size":
            shape = self.shape(source)
            if not tensor.has_proven_rank:
                zeros = self.ints(*[0] * len(tensor.shape))
                shape = self.index_op("Concat", shape, zeros, length=2 * len(tensor.shape), axis=0)
            return self.entry(shape, symbol.index)
        length = tensor.info.elements
        flat = self.op("Reshape", source, self.ints(-1), like=self.vector(length, tensor.dtype))
        if symbol.kind == "entry":
            wide = self.index_op("Cast", flat, length=length, to=ir.DataType.INT64)
            return self.entry(wide, symbol.index)
        sample = self.constant(np.array(symbol.sample, tensor.dtype.numpy()))
        same = self.op("Equal", flat, sample, like=self.vector(length, ir.DataType.BOOL))
        return self.sub(length, self.count_true(same))

    def _binary(self, op_type: str, fold: Callable[[int, int], int], a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return int(fold(a, b))
        return self.index_op(op_type, self.ints(a), self.ints(b))

    def _pick(self, op_type: str, fold: Callable[[int, int], int], a: Index, b: Index) -> Index:
        if self.opset >= 12 or (isinstance(a, int) and isinstance(b, int)):
            return self._binary(op_type, fold, a, b)
        first, second = self.ints(a), self.ints(b)  # Min and Max take integers from opset 12.
        test = "Less" if op_type == "Min" else "Greater"
        wins = self.op(test, first, second, like=self.vector(dtype=ir.DataType.BOOL))
        return self.index_op("Where", wins, first, second)
