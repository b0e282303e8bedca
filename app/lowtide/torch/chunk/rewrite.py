"""Writes a joint graph again, with a loop in place of each stage's operators."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from lowtide.torch.chunk.body import loop_of
from lowtide.torch.chunk.planner import Tiling
from lowtide.torch.chunk.scope import Scope, Value, result_of
from lowtide.torch.chunk.stages import Stage
from lowtide.torch.operators import BACKWARD, FORWARD, PASS, is_repeatable, traced

aten = torch.ops.aten

_Task = fx.Node | Tiling


def with_loops(scope: Scope, tilings: Sequence[Tiling]) -> fx.GraphModule:
    writer = _Writer(scope, tilings)
    members = {node for tiling in tilings for node in tiling.cost.stage.region.members}
    for node in scope.nodes:
        if node.op != "call_function" or (node in scope.operators and node not in members):
            writer.write(node)
    for node in reversed(writer.graph.nodes):
        if not node.users and is_repeatable(node) and node.op == "call_function":
            writer.graph.erase_node(node)
        elif node.meta.get(PASS) == FORWARD:
            for source in node.all_input_nodes:
                source.meta[PASS] = FORWARD
    return fx.GraphModule(scope.joint.module, writer.graph)


class _Writer:
    """Nodes keep their order, except that each waits for a loop's operands and its loop."""

    def __init__(self, scope: Scope, tilings: Sequence[Tiling]) -> None:
        self.graph = fx.Graph()
        self._scope = scope
        self._makers = {value: it for it in tilings for value in it.cost.stage.outputs}
        self._copies: dict[fx.Node, fx.Node] = {}
        self._results: dict[Value, fx.Node] = {}
        self._written: set[_Task] = set()

    def write(self, node: fx.Node) -> None:
        stack: list[_Task] = [node]
        while stack:
            task = stack[-1]
            if missing := [each for each in self._needs(task) if each not in self._written]:
                stack += reversed(missing)
            elif stack.pop() not in self._written:
                self._written.add(task)
                if isinstance(task, Tiling):
                    self._loop(task)
                else:
                    self._copies[task] = self._node_for(task)

    def _needs(self, task: _Task) -> Sequence[_Task]:
        scope = self._scope
        if isinstance(task, Tiling):
            sources = (*task.cost.stage.sources, *scope.symbols.values())
            return sorted(sources, key=scope.position.__getitem__)
        if (tiling := self._makers.get(result_of(task))) is None:
            return scope.predecessors[task]
        factor = self._factor(task, tiling)
        return [tiling, factor] if factor else [tiling]

    def _factor(self, node: fx.Node, tiling: Tiling) -> fx.Node | None:
        """The scalar that a loop's result is yet to be multiplied by."""
        return tiling.cost.stage.factor if node in self._scope.factors else None

    def _node_for(self, node: fx.Node) -> fx.Node:
        """A loop's sum is scaled before it is rounded to its own type."""
        if (tiling := self._makers.get(result_of(node))) is None:
            return self.graph.node_copy(node, self._copies.__getitem__)
        result = self._results[result_of(node)]
        if factor := self._factor(node, tiling):
            operands = (result, self._copies[factor])
            product = traced(result) * traced(factor)
            result = self._node(aten.mul.Tensor, operands, product, BACKWARD)
        if (dtype := traced(node).dtype) != traced(result).dtype:
            cast = aten._to_copy.default
            result = self._node(cast, (result,), traced(node), result.meta[PASS], dtype=dtype)
        return result

    def _loop(self, tiling: Tiling) -> None:
        stage, scope = tiling.cost.stage, self._scope
        loop = loop_of(tiling.cost, tiling.step)
        tag = FORWARD if stage.is_forward else BACKWARD
        numbers = [self._copies[node] for node in scope.symbols.values()]
        tensors = [scope.tensor(value) for value in stage.outputs]
        made = [it.to(result.dtype) for it, result in zip(tensors, loop.results, strict=True)]
        call = self._node(loop, (list(self._operands(stage)), numbers), made, tag)
        for index, value in enumerate(stage.outputs):
            self._results[value] = self._node(operator.getitem, (call, index), made[index], tag)

    def _operands(self, stage: Stage) -> Iterator[fx.Node]:
        scope, with_one = self._scope, dict[fx.Node, fx.Node]()
        for node in sorted(stage.factor_slice, key=scope.position.__getitem__):
            if node is stage.factor:
                one = {"dtype": traced(node).dtype, "device": traced(node).device}
                with_one[node] = self._node(aten.full.default, ([], 1), _like(node), FORWARD, **one)
            else:
                with_one[node] = self.graph.node_copy(
                    node, lambda n: with_one.get(n, self._copies.get(n))
                )
        reruns = (node for node in stage.nodes if not (stage.is_forward or node in scope.backward))
        reread = {read for node in reruns for read in stage.region.reads(node)}
        for read in stage.borders:
            operand = with_one.get(read[0]) or self._copies[read[0]]
            if read in reread and scope.has_snapshot(read[0]):
                operand = self._node(aten.clone.default, (operand,), _like(operand), FORWARD)
            yield operand

    def _node(
        self, target: Callable[..., Any], args: tuple[Any, ...], result: object, tag: str, **kw: Any
    ) -> fx.Node:
        node = self.graph.call_function(target, args, kw)
        node.meta = {"val": result, PASS: tag}
        return node


def _like(node: fx.Node) -> Tensor:
    tensor: Tensor = traced(node)
    return tensor.clone()
