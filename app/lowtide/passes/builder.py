"""Makes new nodes, with names that clash with nothing in their graph.

`Builder` works on plain values. `TermBuilder` adds types, so that nodes can be written as
arithmetic on `Term`s, and `chunk.builder.SizedBuilder` adds shapes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.folding import RULES as FOLDS
from lowtide.graph.onnx.operators import FAR
from lowtide.graph.onnx.structure import FreshNames, copy_node
from lowtide.graph.onnx.tensor_info import Array
from lowtide.passes.edits import inherit

INLINED_BYTES = 64
"""Constants up to this size are copied into a body that reads them. Runtimes infer shapes and fuse
patterns such as GELU only with constants of the same graph."""

_RESULT_TYPES = dict.fromkeys(
    ("And", "Equal", "Greater", "Less", "Not"), ir.DataType.BOOL
) | dict.fromkeys(("NonZero", "Shape"), ir.DataType.INT64)


@dataclass
class Builder:
    """Collects the new nodes of one graph, until the caller places them."""

    names: FreshNames
    prefix: str = field(default="", kw_only=True)
    """Of new nodes' names, which go on with the operator."""
    nodes: list[ir.Node] = field(default_factory=list, init=False)
    _made: dict[object, ir.Value] = field(default_factory=dict, init=False)

    def nested(self) -> Self:
        """An empty builder for nodes that go elsewhere, where this one's may be out of scope."""
        return replace(self)

    def node(
        self,
        op_type: str,
        *inputs: ir.Value | None,
        outputs: int | Sequence[ir.Value] = 1,
        name: str | None = None,
        **attributes: Any,
    ) -> ir.Node:
        """`outputs` are values that have no producer yet, or the number of new ones to make."""
        name = self.names.like(name or self.prefix + op_type)
        if isinstance(outputs, int):
            outputs = [self.value(f"{name}:{at}") for at in range(outputs)]
        self.nodes.append(ir.node(op_type, inputs, attributes, outputs=outputs, name=name))
        return self.nodes[-1]

    def emit(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """The one output of a new node."""
        return self.node(op_type, *inputs, **attributes).outputs[0]

    def emit_once(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Like `emit`, but an expression that this builder has made before is reused."""
        if (key := (op_type, inputs, tuple(attributes.items()))) not in self._made:
            self._made[key] = self.emit(op_type, *inputs, **attributes)
        return self._made[key]

    def constant(self, data: Array) -> ir.Value:
        if (key := (data.dtype, data.shape, data.tobytes())) not in self._made:
            value = ir.AttrTensor("value", ir.tensor(data.copy()))  # Inferring its type is slow.
            self._made[key] = self.emit("Constant", value=value)
        return self._made[key]

    def copy(
        self,
        node: ir.Node,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, ir.Attr] | None = None,
    ) -> ir.Node:
        """The node on other inputs. It and its outputs are named after the originals."""
        name = self.names.like(node.name or node.op_type)
        outputs = [self.value(old.name) if old.name else ir.Value(name="") for old in node.outputs]
        self.nodes.append(copy_node(node, inputs, outputs, name, attributes))
        return self.nodes[-1]

    def value(self, stem: str) -> ir.Value:
        return ir.Value(name=self.names.like(stem))

    def graph(self, stem: str, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> ir.Graph:
        """A body that holds the collected nodes."""
        return ir.Graph(inputs, outputs, nodes=self.taken(), name=self.names.like(stem))

    def taken(self) -> list[ir.Node]:
        """The nodes collected since the last call, for the caller to place."""
        nodes, self.nodes = self.nodes, []
        return nodes

    def insert_before(self, node: ir.Node) -> None:
        assert node.graph is not None
        node.graph.insert_before(node, self.taken())

    def splice(self, node: ir.Node, results: Mapping[ir.Value, ir.Value]) -> None:
        """Inserts the nodes before `node`. Each result takes over an old value's name and uses."""
        renamable = {
            old: new if new.graph is None else self.emit("Identity", new)
            for old, new in results.items()
        }
        self.insert_before(node)
        for old, new in renamable.items():
            inherit(new, old)
            old.name = self.names.like(f"{old.name}:replaced")
            old.replace_all_uses_with(new, replace_graph_outputs=True)

    def forget(self) -> None:
        """Makes every expression anew from now on, because its nodes may have been removed."""
        self._made.clear()


@dataclass(frozen=True, eq=False)
class Term:
    """A value with its element type. Arithmetic on it adds nodes to its builder."""

    value: ir.Value
    dtype: ir.DataType
    build: "TermBuilder"

    __array_ufunc__ = None  # So that `array + term` comes here.

    def op(self, op_type: str, *others: "Operand | None", **attributes: Any) -> "Term":
        return self.build.op(op_type, self, *others, **attributes)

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
        return self.build.op("Sub", other, self)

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
        if self.build.opset >= 18:
            return self.op("ReduceMean", axes)
        return self.op("ReduceMean", axes=tuple(axes))

    def reshaped(self, *parts: "Operand") -> "Term":
        return self.op("Reshape", self.build.joined(*parts))

    def shaped(self, *parts: "Operand") -> "Term":
        """To exactly these sizes: a 0 is an empty axis, and stands for no other size."""
        return self.op("Reshape", self.build.joined(*parts), allowzero=1)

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
class TermBuilder(Builder):
    """Makes each expression only once, and folds arithmetic on known integers."""

    opset: int

    def op(self, op_type: str, *operands: Operand | None, **attributes: Any) -> Term:
        typed = (each.dtype for each in operands if isinstance(each, Term))
        dtype = next((each for each in typed if each != ir.DataType.BOOL), ir.DataType.INT64)
        inputs = [None if x is None else self.term(x, dtype).value for x in operands]
        if op_type != "Where" and operands and isinstance(first := operands[0], Term):
            dtype = first.dtype
        dtype = _RESULT_TYPES.get(op_type, ir.DataType(attributes.get("to", dtype)))
        return Term(self.emit_once(op_type, *inputs, **attributes), dtype, self)

    def term(self, operand: Operand, dtype: ir.DataType = ir.DataType.INT64) -> Term:
        if isinstance(operand, Term):
            return operand
        if isinstance(operand, int | float):
            operand = np.array(operand, dtype.numpy())
        data = operand if isinstance(operand, np.ndarray) else np.array(operand, np.int64)
        return Term(self.constant(data), ir.DataType.from_numpy(data.dtype), self)

    def of(self, value: ir.Value) -> Term:
        """A value that the graph already has, with the type that it declares, if any."""
        return Term(value, value.dtype or ir.DataType.UNDEFINED, self)

    def ints(self, op_type: str, *operands: Operand, **attributes: Any) -> Ints:
        """An operation on sizes, which is folded if they are all known."""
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
