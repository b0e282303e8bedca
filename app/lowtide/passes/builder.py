"""Writes nodes as expressions. An expression is written once, and known integers are folded."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.folding import RULES as FOLDS
from lowtide.graph.onnx.operators import FAR
from lowtide.graph.onnx.structure import FreshNames
from lowtide.graph.onnx.tensor_info import Array

_RESULT_TYPES = dict.fromkeys(
    ("And", "Equal", "Greater", "Less", "Not"), ir.DataType.BOOL
) | dict.fromkeys(("NonZero", "Shape"), ir.DataType.INT64)


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor of the graph that is being written. Arithmetic on it writes nodes."""

    value: ir.Value
    dtype: ir.DataType
    writer: "Writer"

    __array_ufunc__ = None  # So that `array + term` comes here.

    def op(self, op_type: str, *others: "Operand | None", **attributes: Any) -> "Term":
        return self.writer.op(op_type, self, *others, **attributes)

    def __add__(self, other: "Operand") -> "Term":
        return self.op("Add", other)

    def __sub__(self, other: "Operand") -> "Term":
        return self.op("Sub", other)

    def __mul__(self, other: "Operand") -> "Term":
        return self if isinstance(other, int | float) and other == 1 else self.op("Mul", other)

    def __truediv__(self, other: "Operand") -> "Term":
        return self.op("Div", other)

    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__

    def __rsub__(self, other: "Operand") -> "Term":
        return self.writer.op("Sub", other, self)

    def __neg__(self) -> "Term":
        return self.op("Neg")

    def __matmul__(self, other: "Term") -> "Term":
        return self.op("MatMul", other)

    def __gt__(self, other: "Operand") -> "Term":
        return self.op("Greater", other)

    def __lt__(self, other: "Operand") -> "Term":
        return self.op("Less", other)

    def __getitem__(self, part: slice) -> "Term":
        return self.sliced([part.start or 0], [FAR if part.stop is None else part.stop], [0])

    def pick(self, then: "Operand", otherwise: "Operand") -> "Term":
        return self.op("Where", then, otherwise)

    def cast(self, dtype: ir.DataType) -> "Term":
        return self if dtype == self.dtype else self.op("Cast", to=int(dtype))

    def widened(self) -> "Term":
        """Sums, squares and counts outgrow half precision."""
        return self.cast(ir.DataType.FLOAT) if self.dtype.bitwidth < 32 else self

    def sum(self, axes: Sequence[int], *, keep: bool = False) -> "Term":
        return self.op("ReduceSum", axes, keepdims=int(keep)) if axes else self

    def mean(self, axes: Sequence[int]) -> "Term":
        """The axes stay, with a size of 1."""
        if self.writer.opset >= 18:
            return self.op("ReduceMean", axes)
        return self.op("ReduceMean", axes=tuple(axes))

    def reshaped(self, *parts: "Operand") -> "Term":
        return self.op("Reshape", self.writer.joined(*parts))

    def shaped(self, *parts: "Operand") -> "Term":
        """To exactly these sizes: a 0 is an empty axis, and stands for no other size."""
        return self.op("Reshape", self.writer.joined(*parts), allowzero=1)

    def unsqueezed(self, axes: Sequence[int]) -> "Term":
        return self.op("Unsqueeze", axes) if axes else self

    def swapped(self, first: int, second: int, rank: int) -> "Term":
        order = list(range(rank))
        order[first], order[second] = order[second], order[first]
        return self if order == sorted(order) else self.op("Transpose", perm=tuple(order))

    def sliced(self, starts: "Operand", stops: "Operand", axes: Sequence[int]) -> "Term":
        return self.op("Slice", starts, stops, axes)


Ints = Term | Array
"""An int64 vector: known now, or computed by the model."""

Operand = Term | Array | float | Sequence[int]
"""A number takes the type of the tensors beside it. A sequence is an int64 vector."""


@dataclass
class Writer:
    """Collects new nodes, for the caller to place in a graph."""

    opset: int
    names: FreshNames
    nodes: list[ir.Node] = field(default_factory=list)
    stem: str = ""
    """What new nodes are named after."""
    _made: dict[object, Term] = field(default_factory=dict)

    def op(self, op_type: str, *operands: Operand | None, **attributes: Any) -> Term:
        typed = (each.dtype for each in operands if isinstance(each, Term))
        dtype = next((each for each in typed if each != ir.DataType.BOOL), ir.DataType.INT64)
        inputs = tuple(None if x is None else self.term(x, dtype).value for x in operands)
        key = (op_type, inputs, tuple(attributes.items()))
        if key not in self._made:
            if op_type != "Where" and operands and isinstance(first := operands[0], Term):
                dtype = first.dtype
            dtype = _RESULT_TYPES.get(op_type, ir.DataType(attributes.get("to", dtype)))
            self._made[key] = self._add(ir.node(op_type, inputs, attributes), dtype)
        return self._made[key]

    def term(self, operand: Operand, dtype: ir.DataType = ir.DataType.INT64) -> Term:
        if isinstance(operand, Term):
            return operand
        if isinstance(operand, int | float):
            operand = np.array(operand, dtype.numpy())
        data = operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64)
        key = (data.dtype, data.shape, data.tobytes())
        if key not in self._made:
            tensor = ir.tensor(data.copy())
            self._made[key] = self._add(ir.node("Constant", (), {"value": tensor}), tensor.dtype)
        return self._made[key]

    def of(self, value: ir.Value) -> Term:
        """A value that the graph already has, with the type that it declares, if any."""
        return Term(value, value.dtype or ir.DataType.UNDEFINED, self)

    def ints(self, op_type: str, *operands: Operand, **attributes: Any) -> Ints:
        """A step of size arithmetic."""
        if any(isinstance(each, Term) for each in operands):
            return self.op(op_type, *operands, **attributes)
        return np.asarray(FOLDS[op_type](attributes, *map(np.asarray, operands)))

    def joined(self, *parts: Operand) -> Ints:
        vectors = [p if isinstance(p, Term) else np.array(p, np.int64, ndmin=1) for p in parts]
        vectors = [each for each in vectors if isinstance(each, Term) or each.size] or vectors[:1]
        return vectors[0] if len(vectors) == 1 else self.ints("Concat", *vectors, axis=0)

    def filled(self, number: float, dtype: ir.DataType, shape: Operand) -> Term:
        return self.term(number, dtype).op("Expand", shape)

    def counted(self, length: Ints) -> Term:
        """0, 1, 2 and so on, up to the one entry of `length`."""
        return self.op("Range", 0, self.op("Squeeze", length), 1)

    def identity(self, length: Ints, dtype: ir.DataType) -> Term:
        """The identity matrix with as many rows as the one entry of `length`."""
        places = self.counted(length)
        return places.unsqueezed([1]).op("Equal", places).cast(dtype)

    def second_output(self, term: Term, dtype: ir.DataType) -> Term:
        """The optional output of the node that made `term`, which it is now asked for."""
        node = term.value.producer()
        assert node is not None
        if len(node.outputs) < 2:
            node.resize_outputs(2)
        output = node.outputs[1]
        output.name = output.name or self.names.like(f"{term.value.name}/second")
        return Term(output, dtype, self)

    def apart(self) -> "Writer":
        """For nodes that go elsewhere, where none of this one's may be in sight."""
        return Writer(self.opset, self.names, stem=self.stem)

    def taken(self) -> list[ir.Node]:
        """The nodes written since the last call, for the caller to place."""
        nodes, self.nodes = self.nodes, []
        return nodes

    def forget(self) -> None:
        """Write every expression anew, because its nodes may have been removed."""
        self._made.clear()

    def _add(self, node: ir.Node, dtype: ir.DataType) -> Term:
        node.name = self.names.like(f"{self.stem}/{node.op_type}")
        node.outputs[0].name = self.names.like(f"{node.name}:0")
        self.nodes.append(node)
        return Term(node.outputs[0], dtype, self)
