"""Computes guards in the model, and falls back to the original nodes where a rank is in doubt."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from lowtide.graph.onnx.operators import GUARD, is_guard, is_operator
from lowtide.graph.onnx.symbolic import Guards
from lowtide.graph.onnx.symbolic.dims import described
from lowtide.passes.chunk.builder import SizedBuilder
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
    checks: dict[Guards, Check] = field(default_factory=dict)

    def check(self, guards: Guards, before: ir.Node) -> Check:
        if guards not in self.checks and self.build.sources is None:
            holds = self.build.value("holds")
            self.build.sizes[holds], self.checks[guards] = _FLAG, Check(holds, holds)
        if guards not in self.checks:
            self.checks[guards] = self._written(guards)
            self.build.insert_before(before)
        return self.checks[guards]

    def _written(self, guards: Guards) -> Check:
        build = self.build
        done = max((known for known in self.checks if known < guards), key=len, default=frozenset())
        sizes = [build.size(guard) for guard in sorted(guards - done, key=str)]
        flags = build.vector(len(sizes), ir.DataType.BOOL)
        failures = build.count_true(build.op("Less", build.ints(*sizes), build.ints(0), like=flags))
        if done:
            failures = build.op("Add", self.checks[done].failures, failures, like=_COUNT)
        holds = build.op("Equal", failures, build.scalar(0), like=_FLAG)
        build.nodes[-1].metadata_props[GUARD] = _AND.join(described(guards - done))
        return Check(failures, holds)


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
