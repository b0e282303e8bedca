"""Computes guards in the model, and falls back to the original nodes where a rank is in doubt."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.operators import GUARD, is_guard, is_operator
from lowtide.graph.onnx.symbolic import Dim, Guards
from lowtide.graph.onnx.symbolic.dims import Atom, Symbol, described, is_nonnegative, terms
from lowtide.passes.chunk.builder import Index, SizedBuilder
from lowtide.passes.chunk.sizes import Tensor, declare_length

_AND = "\n"
_COUNT, _FLAG = Tensor(ir.DataType.INT64, ()), Tensor(ir.DataType.BOOL, ())


class Check(NamedTuple):
    """Scalars that the model computes: how many guards fail, and whether none does."""

    failures: ir.Value
    holds: ir.Value


@dataclass
class GuardWriter:
    """Writes the checks of one graph, in the order of its nodes, and reuses earlier checks.

    What it writes can't raise an error at run time, even if an earlier guard that gives it its
    meaning does not hold.
    """

    build: SizedBuilder
    sources: Mapping[str, ir.Value] | None
    """The values that symbols are read from, by name. Without them, a check is only declared."""
    checks: dict[Guards, Check] = field(default_factory=dict)

    def check(self, guards: Guards, before: ir.Node) -> Check:
        if guards not in self.checks and self.sources is None:
            holds = self.build.value("holds")
            self.build.sizes[holds], self.checks[guards] = _FLAG, Check(holds, holds)
        if guards not in self.checks:
            self.checks[guards] = self._written(guards)
            self.build.insert_before(before)
        return self.checks[guards]

    def _written(self, guards: Guards) -> Check:
        build = self.build
        done = max((known for known in self.checks if known < guards), key=len, default=frozenset())
        sizes = [self._size(guard) for guard in sorted(guards - done, key=str)]
        flags = build.vector(len(sizes), ir.DataType.BOOL)
        failures = self._count(build.op("Less", build.ints(*sizes), build.ints(0), like=flags))
        if done:
            failures = build.op("Add", self.checks[done].failures, failures, like=_COUNT)
        holds = build.op("Equal", failures, build.scalar(0), like=_FLAG)
        build.nodes[-1].metadata_props[GUARD] = _AND.join(described(guards - done))
        return Check(failures, holds)

    def _size(self, dim: Dim) -> Index:
        total: Index = 0
        for atoms, factor in terms(dim):
            factors: list[Index] = [*map(self._atom, atoms), factor]
            total = self.build.add(total, reduce(self.build.mul, factors))
        return total

    def _atom(self, atom: Atom) -> Index:
        if isinstance(atom, Symbol):
            return self._read(atom)
        build = self.build
        dividend, divisor = self._size(atom.dividend), build.max(self._size(atom.divisor), 1)
        if not is_nonnegative(atom.dividend):  # Div rounds towards zero, and Mod does not.
            rest = build.index_op("Mod", build.ints(dividend), build.ints(divisor))
            dividend = build.sub(dividend, rest)
        return build.div(dividend, divisor)

    def _read(self, symbol: Symbol) -> Index:
        assert self.sources is not None
        build, source = self.build, self.sources[symbol.value]
        if symbol.kind == "rank":
            return build.index_op("Shape", build.shape(source))
        tensor = build.sizes[source]
        if symbol.kind == "size":
            shape = build.shape(source)
            if not tensor.has_proven_rank:
                zeros = build.ints(*[0] * len(tensor.shape))
                shape = build.index_op("Concat", shape, zeros, length=2 * len(tensor.shape), axis=0)
            return build.entry(shape, symbol.index)
        length = tensor.info.elements
        flat = build.op("Reshape", source, build.ints(-1), like=build.vector(length, tensor.dtype))
        if symbol.kind == "entry":
            wide = build.index_op("Cast", flat, length=length, to=ir.DataType.INT64)
            return build.entry(wide, symbol.index)
        sample = build.constant(np.array(symbol.sample, tensor.dtype.numpy()))
        same = build.op("Equal", flat, sample, like=build.vector(length, ir.DataType.BOOL))
        return build.sub(length, self._count(same))

    def _count(self, flags: ir.Value) -> ir.Value:
        build = self.build
        length = build.sizes[flags].shape[0].size
        ones = build.index_op("Cast", flags, length=length, to=ir.DataType.INT64)
        return build.op("ReduceSum", ones, like=_COUNT, keepdims=0)


def assumptions(model: ir.Model) -> list[str]:
    """What a rewritten model's guards check, in words."""
    texts = (node.metadata_props[GUARD] for node in model.graph.all_nodes() if is_guard(node))
    return list(dict.fromkeys(line for text in texts for line in text.split(_AND)))


def with_fallback(
    loop: SizedBuilder,
    results: Mapping[ir.Value, ir.Value],
    nodes: Iterable[ir.Node],
    holds: ir.Value,
) -> tuple[SizedBuilder, dict[ir.Value, ir.Value]]:
    """Writes an If that runs the loop if `holds`, and otherwise the original `nodes`.

    Scan needs the rank of each piece, so no trip can take tensors of another rank.
    """
    outer, plain = loop.nested(), loop.nested()
    copies: dict[ir.Value | None, ir.Value] = {}
    for node in nodes:
        inputs = [value and (copies.get(value) or plain.captured(value)) for value in node.inputs]
        copies.update(zip(node.outputs, plain.copy(node, inputs).outputs, strict=True))
        if is_operator(node, "Resize") and len(inputs) > 3 and inputs[3]:
            declare_length(inputs[3], loop.sizes.get(node.inputs[3]))

    def branch(build: SizedBuilder, made: Mapping[ir.Value, ir.Value], stem: str) -> ir.Graph:
        for old in results:
            made[old].type = ir.TensorType(loop.sizes[old].dtype)
        return build.graph(stem, [], [made[old] for old in results])

    hidden = {old: _without_scalar_rank(loop, new, holds) for old, new in results.items()}
    branches = {
        "then_branch": branch(loop, hidden, "in_pieces"),
        "else_branch": branch(plain, {old: copies[old] for old in results}, "whole"),
    }
    choice = outer.node("If", holds, outputs=len(results), name="guarded", **branches)
    return outer, dict(zip(results, choice.outputs, strict=True))


def _without_scalar_rank(build: SizedBuilder, result: ir.Value, holds: ir.Value) -> ir.Value:
    """Reshapes a scalar by an empty shape that only a run can tell is empty.

    onnxruntime takes an If for a scalar if its first branch is one and the other's rank is unknown.
    """
    if (tensor := build.sizes[result]).shape:
        return result
    empty = build.slice(build.ints(1), 0, 0, build.select(holds, 0, 1), build.vector(0))
    return build.op("Reshape", result, empty, like=tensor)
