"""A model as a control-flow graph with its bodies in line, and the memory that is live in a body.

The instructions are the steps of an arena's plan, in the same order:

    If:  test -> branch ... join ->        Loop, Scan:  enter -> trip -> leave
              -> branch ... join ->                              ^  '-> ... repeat
                                                                 '------------'

A captured value needs no rule of its own: a body's node uses it, and the loop's back edge keeps it
live through the whole body. Constants are always there, so they are not tracked.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from lowtide.graph.layout import StepKind
from lowtide.graph.liveness import Instruction, live_outs, walk_back
from lowtide.graph.onnx.control_flow import is_loop, roles
from lowtide.graph.onnx.costs import ScratchRule
from lowtide.graph.onnx.operators import is_branch, is_view, reads, with_nested
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv

Move = tuple[ir.Value, ir.Value]
"""A value that passes into or out of a body, and the value that it becomes there."""

_BRANCHES = ("then_branch", "else_branch")


@dataclass(eq=False)
class FlowStep(Instruction[ir.Value]):
    kind: StepKind
    node: ir.Node
    moves: Sequence[Move] = ()
    body: str | None = None
    jump: int | None = None


class FlowGraph:
    """Of the nodes that need more than constants.

    Any operator with bodies other than If, Loop and Scan is one step or, with `inline_unknown`, a
    loop that may run any of its bodies on any trip.
    """

    def __init__(
        self,
        nodes: Iterable[ir.Node],
        env: ShapeEnv,
        constants: Collection[ir.Value],
        *,
        inline_unknown: bool = False,
    ) -> None:
        self.steps: list[FlowStep] = []
        self.blocks: list[list[FlowStep]] = [[]]
        self.successors: list[list[int]] = [[]]
        self._env, self._constants, self._inline_unknown = env, constants, inline_unknown
        self._add_nodes(nodes)

    def _add_nodes(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            if all(value in self._constants for value in _named(node.outputs)):
                continue
            if is_branch(node):
                self._add_branches(node)
            elif is_loop(node) or (self._inline_unknown and bodies(node)):
                self._add_loop(node)
            else:
                self._add("run", node, reads(node), node.outputs)

    def _add_branches(self, node: ir.Node) -> None:
        """The results hold their place all through the second branch, so that is the lighter."""
        self._add("test", node, node.inputs)
        test, joins = self._current, []
        branches = {name: node.attributes[name].as_graph() for name in _BRANCHES}
        for name in sorted(branches, key=lambda name: -self._made_bytes(branches[name])):
            self._open_after(test)
            start, results = self._add("branch", node), branches[name].outputs
            self._add_nodes(branches[name])
            self._add("join", node, results, node.outputs, _moves(results, node.outputs))
            start.body, start.jump = name, len(self.steps)
            joins.append(self._current)
        self._open_after(*joins)

    def _add_loop(self, node: ir.Node) -> None:
        parts = {body: roles(node, body) for body in bodies(node)}
        first = next(iter(parts.values()))
        state = [value for part in parts.values() for value in part.carried]
        initial = node.inputs[1:] if node.op_type == "Loop" else node.inputs
        self._add("enter", node, node.inputs, [*state, *first.stacked], _moves(initial, state))
        head, head_step = self._current + 1, len(self.steps)
        test = self._current
        for body, part in parts.items():
            test = self._open_after(test)
            per_trip = [value for value in body.inputs if value not in part.carried]
            trip = self._add("trip", node, [*part.every_trip, *part.carried], per_trip)
            self._open_after(test)
            self._add_nodes(body)
            moves = _moves(body.outputs, part.carried)
            self._add("repeat", node, body.outputs, part.carried, moves).jump = head_step
            self.successors[self._current].append(head)
            trip.jump = len(self.steps)
        self._open_after(test)
        # The final values take over the bytes that `trip` kept live, so this reads no state.
        moves = _moves(state[len(state) - len(first.finals) :], first.finals)
        self._add("leave", node, _named(first.stacked), first.finals, moves)

    def _add(
        self,
        kind: StepKind,
        node: ir.Node,
        uses: Iterable[ir.Value | None] = (),
        defs: Iterable[ir.Value] = (),
        moves: Sequence[Move] = (),
    ) -> FlowStep:
        tracked = [value for value in uses if value is not None and value not in self._constants]
        step = FlowStep(tracked, _named(defs), kind, node, moves)
        self.steps.append(step)
        self.blocks[-1].append(step)
        return step

    def _open_after(self, *predecessors: int) -> int:
        self.blocks.append([])
        self.successors.append([])
        for predecessor in predecessors:
            self.successors[predecessor].append(self._current)
        return self._current

    def _made_bytes(self, body: ir.Graph) -> int:
        made = (value for node in body.all_nodes() for value in node.outputs)
        return sum(self._env[value].nbytes for value in made if value in self._env)

    @property
    def _current(self) -> int:
        return len(self.blocks) - 1


def body_peak(
    node: ir.Node, env: ShapeEnv, constants: Collection[ir.Value], scratch: ScratchRule
) -> int:
    """The most bytes that are live at once in the node's bodies, if it has any.

    A nested body counts on top of what is live around it, and branches share their space. What
    the bodies capture is counted in the graph around the node, not here.
    """
    if not bodies(node):
        return 0
    flow, storage = FlowGraph([node], env, constants, inline_unknown=True), _storage(node)
    sizes = {v: env[v].nbytes for v in storage.values() if v in env and v not in constants}
    peak = 0
    for block, live_out in zip(flow.blocks, live_outs(flow.blocks, flow.successors), strict=True):
        live = _LiveBytes(storage, sizes)
        peak = max(peak, live.count(live_out, 1))
        for step, (born, dying) in zip(reversed(block), walk_back(block, live_out), strict=True):
            live.count(dying, 1)
            if step.kind == "run":  # Outputs that nobody reads take room too.
                peak = max(peak, live.count(step.node.outputs, 1) + scratch(step.node, env))
                live.count(step.node.outputs, -1)
            peak = max(peak, live.count(born, -1))
    return peak


class _LiveBytes:
    """The total size of a changing multiset of values. Views of one storage count it once."""

    def __init__(self, storage: Mapping[ir.Value, ir.Value], sizes: Mapping[ir.Value, int]) -> None:
        self._storage, self._sizes = storage, sizes
        self._references: Counter[ir.Value] = Counter()
        self._total = 0

    def count(self, values: Iterable[ir.Value], change: int) -> int:
        """Adds (1) or removes (-1) each of them, and returns the total."""
        for owner in (self._storage[value] for value in values if value in self._storage):
            was_live = self._references[owner] > 0
            self._references[owner] += change
            if was_live != (self._references[owner] > 0):
                self._total += change * self._sizes.get(owner, 0)
        return self._total


def _storage(outer: ir.Node) -> dict[ir.Value, ir.Value]:
    """For each value that takes memory inside the node, the value whose bytes it uses."""
    storage: dict[ir.Value, ir.Value] = {}
    for node in with_nested(outer):
        for body in bodies(node):
            storage |= {v: v for v in set(body.inputs).difference(roles(node, body).slices)}
        if node is outer:
            continue
        storage |= {value: value for value in node.outputs[is_view(node) :]}
        if is_view(node) and (source := node.inputs[0]) is not None and source in storage:
            storage[node.outputs[0]] = storage[source]
    return storage


def _named(values: Iterable[ir.Value]) -> list[ir.Value]:
    return [value for value in values if value.name]


def _moves(sources: Iterable[ir.Value | None], targets: Iterable[ir.Value]) -> list[Move]:
    return [(a, b) for a, b in zip(sources, targets, strict=False) if a is not None and b.name]
