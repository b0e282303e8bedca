"""A schedule as the forward and backward graphs that AOTAutograd runs.

Each step becomes one call, and fx drops every variable after its last use, so a tensor lives just
as long as the schedule has it live.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from lowtide.torch.joint import Joint, Operator, value_name
from lowtide.torch.lowering import BARRIER
from lowtide.torch.operators import is_view
from lowtide.torch.tensors import traced


def split(joint: Joint, schedule: Sequence[str]) -> tuple[fx.GraphModule, fx.GraphModule]:
    operators = {each.node.name: each for each in (*joint.forward, *joint.backward)}
    cut = schedule.index(BARRIER)
    early = [operators[name] for name in schedule[:cut]]
    late = [operators[name] for name in schedule[cut + 1 :]]

    forward = _Pass()
    for node in joint.inputs:
        forward.take(node.name, node)
    forward.run(early)
    saved = {
        name: forward.snapshot(name) if name in joint.snapshots else forward.latest[name]
        for name in _crossing(joint, late)
    }
    tensors = [name for name, node in saved.items() if isinstance(traced(node), Tensor)]
    numbers = [name for name, node in saved.items() if not isinstance(traced(node), Tensor)]

    # AOTAutograd expects numbers last among the outputs, and first among the inputs.
    backward = _Pass()
    for name in numbers + tensors:
        backward.take(name, saved[name])
    for node in joint.tangents:
        backward.take(node.name, node)
    backward.run(late)
    forward.graph.output(
        (*map(forward.read, joint.results), *(saved[name] for name in tensors + numbers))
    )
    backward.graph.output(tuple(map(backward.read, joint.gradients)))
    return fx.GraphModule(joint.module, forward.graph), fx.GraphModule(joint.module, backward.graph)


def _crossing(joint: Joint, late: Iterable[Operator]) -> list[str]:
    """The values that the backward pass reads without having made them."""
    made = {node.name for node in joint.tangents}
    crossing: list[str] = []
    for step in late:
        crossing += (name for name in step.reads if name not in made)
        made.update(step.makes)
    crossing += (name for name in joint.values_behind(joint.gradients) if name not in made)
    return list(dict.fromkeys(crossing))


class _Pass:
    """One of the two graphs, as it is written."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        self.latest: dict[str, fx.Node] = {}
        self._views: dict[tuple[fx.Node, fx.Node], fx.Node] = {}

    def take(self, name: str, like: fx.Node) -> None:
        self.latest[name] = self.graph.placeholder(name.replace(".", "_part_"))
        self.latest[name].meta = dict(like.meta)

    def run(self, steps: Iterable[Operator]) -> None:
        """Results are unpacked at once, or their tuple would keep them all alive."""
        for step in steps:
            call = self.graph.node_copy(step.node, self.read)
            for index, (name, value) in enumerate(step.makes.items()):
                if name == step.node.name:
                    self.latest[name] = call
                else:
                    self.latest[name] = self.graph.call_function(operator.getitem, (call, index))
                    self.latest[name].meta["val"] = value

    def snapshot(self, name: str) -> fx.Node:
        copy = self.graph.call_function(torch.ops.aten.clone.default, (self.latest[name],))
        copy.meta["val"] = traced(self.latest[name])
        return copy

    def read(self, argument: Any) -> Any:
        """A node of the joint graph, in terms of the latest copies."""
        if not isinstance(argument, fx.Node):
            return argument
        views = []
        while is_view(argument):
            views.append(argument)
            argument = argument.args[0]
        is_constant = argument.op == "get_attr"
        node = self.graph.node_copy(argument) if is_constant else self.latest[value_name(argument)]
        for view in reversed(views):
            node = self._view(view, node)
        return node

    def _view(self, view: fx.Node, base: fx.Node) -> fx.Node:
        if (view, base) not in self._views:
            self._views[view, base] = self.graph.node_copy(
                view, lambda source: base if source is view.args[0] else self.read(source)
            )
        return self._views[view, base]
