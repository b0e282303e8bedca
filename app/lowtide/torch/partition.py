"""Partitions a schedule into the forward and backward graphs that AOTAutograd runs.

Each step becomes one call, and fx drops every variable after its last use, so a tensor lives just
as long as the schedule has it live.

The backward pass has two ways to an input or an output. Its own operators read the very tensors
that autograd would save, and so fail or succeed as in eager. Reruns read a snapshot.

A random operator that runs again has its generator's state saved just before its first run.
"""

import operator
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from lowtide.torch.generators import device_of, generator_state, replay, state_name, traced_state
from lowtide.torch.joint import Joint, Operator, value_name
from lowtide.torch.lowering import BARRIER
from lowtide.torch.operators import is_replayable, is_view, traced
from lowtide.torch.snapshots import Snapshots, snapshot

_Given = Mapping[fx.Node, fx.Node]
"""Nodes of the joint graph, each with the placeholder that stands for it."""

_NOTHING: _Given = {}


def split_passes(
    joint: Joint, snapshots: Snapshots, schedule: Sequence[str]
) -> tuple[fx.GraphModule, fx.GraphModule]:
    operators = {each.node.name: each for each in (*joint.forward, *joint.backward)}
    cut = schedule.index(BARRIER)
    early, late = (
        [operators[name] for name in part if name in operators]
        for part in (schedule[:cut], schedule[cut:])
    )

    runs = Counter(step.node for step in (*early, *late))
    replayed = {node for node, count in runs.items() if count > 1 and is_replayable(node)}

    forward = _Pass(replayed)
    for node in joint.inputs:
        forward.latest[node.name] = forward.take(node.name, node)
    for step in early:
        forward.run(step)
    crossing = {name: _kept(forward, name, joint, snapshots) for name in _crossing(joint, late)}
    states = (state_name(step.node) for step in late if step.node in replayed)
    crossing |= {name: forward.latest[name] for name in states}
    saved = {node: forward.read(node) for node in joint.saved}
    kept = dict.fromkeys([*crossing.values(), *saved.values()])
    tensors = sorted((node for node in kept if isinstance(traced(node), Tensor)), key=_is_unchecked)
    numbers = [node for node in kept if not isinstance(traced(node), Tensor)]

    # AOTAutograd expects numbers last among the outputs, and first among the inputs.
    backward = _Pass(replayed)
    taken = {node: backward.take(node.name, node) for node in numbers + tensors}
    backward.latest = {name: taken[node] for name, node in crossing.items()}
    backward.latest |= {node.name: backward.take(node.name, node) for node in joint.tangents}
    given = {node: taken[early_node] for node, early_node in saved.items()}
    repeated = {each.node for each in joint.forward}
    for step in late:
        backward.run(step, _NOTHING if step.node in repeated else given)
    forward.graph.output((*map(forward.read, joint.results), *tensors, *numbers))
    backward.graph.output(tuple(backward.read(each, given) for each in joint.gradients))
    return fx.GraphModule(joint.module, forward.graph), fx.GraphModule(joint.module, backward.graph)


def _crossing(joint: Joint, late: Iterable[Operator]) -> list[str]:
    """The values that the backward pass reads without having made them, besides `joint.saved`."""
    made = {node.name for node in joint.tangents}
    repeated = {each.node for each in joint.forward}
    saved = joint.exposed.keys() - joint.mutated
    crossing: list[str] = []
    for step in late:
        missing = [name for name in step.reads if name not in made]
        crossing += (name for name in missing if step.node in repeated or name not in saved)
        made.update(step.makes)
    at_hand = made | saved
    crossing += (name for name in joint.values_behind(joint.gradients) if name not in at_hand)
    return list(dict.fromkeys(crossing))


def _kept(forward: "_Pass", name: str, joint: Joint, snapshots: Snapshots) -> fx.Node:
    """An alias keeps the old storage even if the caller assigns another to `.data`."""
    if name in snapshots.copied_bytes:
        return forward.derive(name, snapshot, snapshots.whole_storage)
    if name in joint.exposed:
        return forward.derive(name, torch.ops.aten.alias.default)
    return forward.latest[name]


def _is_unchecked(node: fx.Node) -> bool:
    """What an `autograd.Function` puts on `ctx` has no version check. AOTAutograd wants it last."""
    return bool(node.meta.get("saved_tensor_with_no_vc_check"))


class _Pass:
    """One of the two graphs, as it is written."""

    def __init__(self, replayed: Container[fx.Node]) -> None:
        self.graph = fx.Graph()
        self.latest: dict[str, fx.Node] = {}
        self._replayed = replayed
        self._views: dict[tuple[fx.Node, fx.Node], fx.Node] = {}

    def take(self, name: str, like: fx.Node) -> fx.Node:
        placeholder = self.graph.placeholder(name)
        placeholder.meta = dict(like.meta)
        return placeholder

    def run(self, step: Operator, given: _Given = _NOTHING) -> None:
        """Results are unpacked at once, or their tuple would keep them all alive."""
        call = self.graph.node_copy(step.node, partial(self.read, given=given))
        if step.node in self._replayed:
            self._save_or_replay(call, state_name(step.node))
        for index, (name, value) in enumerate(step.makes.items()):
            if name == step.node.name:
                self.latest[name] = call
            else:
                self.latest[name] = self.graph.call_function(operator.getitem, (call, index))
                self.latest[name].meta["val"] = value

    def derive(self, name: str, function: Callable[..., Tensor], *arguments: bool) -> fx.Node:
        """Calls a function that gives a tensor like the value `name`."""
        call = self.graph.call_function(function, (self.latest[name], *arguments))
        call.meta["val"] = traced(self.latest[name])
        return call

    def read(self, argument: Any, given: _Given = _NOTHING) -> Any:
        """A node of the joint graph, in terms of the `given` nodes and the latest copies."""
        if not isinstance(argument, fx.Node):
            return argument
        views = []
        while argument not in given and is_view(argument):
            views.append(argument)
            argument = argument.args[0]
        if argument in given:
            node = given[argument]
        elif argument.op == "get_attr":
            node = self.graph.node_copy(argument)
        else:
            node = self.latest[value_name(argument)]
        for view in reversed(views):
            node = self._view(view, node, given)
        return node

    def _save_or_replay(self, call: fx.Node, state: str) -> None:
        device = device_of(call)
        if state in self.latest:
            arguments: tuple[Any, ...] = (self.latest[state], device, call.target, *call.args)
            call.target, call.args = replay, arguments
            return
        with self.graph.inserting_before(call):
            self.latest[state] = self.graph.call_function(generator_state, (device,))
        self.latest[state].meta["val"] = traced_state(call)

    def _view(self, view: fx.Node, base: fx.Node, given: _Given) -> fx.Node:
        if (view, base) not in self._views:
            self._views[view, base] = self.graph.node_copy(
                view, lambda source: base if source is view.args[0] else self.read(source, given)
            )
        return self._views[view, base]
