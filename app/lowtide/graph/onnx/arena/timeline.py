"""A model as one line of steps, with bodies in line, and how long each value is needed.

    If:          test, branch ... join, branch ... join
    Loop, Scan:  enter, trip ... repeat, leave

Branches follow one another, so they share space. A value that a loop reads from outside is needed
until that loop's `repeat`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from lowtide.graph.layout import StepKind
from lowtide.graph.onnx.control_flow import roles
from lowtide.graph.onnx.lower import results_of, views_of
from lowtide.graph.onnx.operators import captured, is_branch, is_standard, reads
from lowtide.graph.onnx.structure import bodies, graphs_within
from lowtide.graph.onnx.tensor_info import ShapeEnv

Pair = tuple[ir.Value, ir.Value]
_BRANCHES = ("then_branch", "else_branch")


@dataclass
class Moment:
    kind: StepKind
    node: ir.Node
    writes: Sequence[ir.Value] = ()
    hands: Sequence[Pair] = ()
    """Values that pass into or out of a body, and what they become there."""
    body: str | None = None
    jump: int | None = None


@dataclass
class Timeline:
    """A view and what it looks at have one *owner*, under which reads are counted."""

    env: ShapeEnv
    moments: list[Moment] = field(default_factory=list)
    views: dict[ir.Value, ir.Value] = field(default_factory=dict)
    owners: dict[ir.Value, ir.Value] = field(default_factory=dict)
    last_read: dict[ir.Value, int] = field(default_factory=dict)

    def owner(self, value: ir.Value) -> ir.Value:
        return self.owners.get(value, value)


def timeline_of(graph: ir.Graph, env: ShapeEnv, constants: Collection[ir.Value]) -> Timeline:
    writer = _Writer(Timeline(_steady(graph, env)), constants)
    writer.add_graph(graph, given={*graph.inputs, *constants}, returned=set(graph.outputs))
    writer.read(graph.outputs)
    return writer.line


def is_loop(node: ir.Node) -> bool:
    """Scan's first version runs a batch of loops, and is left to the runtime."""
    if not is_standard(node) or not bodies(node):
        return False
    batched = node.op_type == "Scan" and len(node.inputs) != len(bodies(node)[0].inputs)
    return node.op_type in ("Loop", "Scan") and not batched


def _steady(graph: ir.Graph, env: ShapeEnv) -> ShapeEnv:
    """Without the carried values that change shape, and all that a body makes from those."""
    changing: set[ir.Value] = set()
    for scope in graphs_within(graph):
        for node in scope:
            if changing and not changing.isdisjoint(reads(node)):
                changing.update(node.outputs, *(body.inputs for body in bodies(node)))
            if is_loop(node):
                [body] = bodies(node)
                kept = roles(node, body).carried
                pairs = list(zip(body.outputs, kept, strict=False))[node.op_type == "Loop" :]
                changing.update(b for a, b in pairs if _form(a, env) != _form(b, env))
    return {value: info for value, info in env.items() if value not in changing}


def _form(value: ir.Value, env: ShapeEnv) -> tuple[int, ...] | None:
    return env[value].shape if value in env else None


class _Writer:
    def __init__(self, line: Timeline, constants: Collection[ir.Value]) -> None:
        self.line = line
        self._constants = constants

    def add_graph(self, graph: ir.Graph, given: set[ir.Value], returned: set[ir.Value]) -> None:
        nodes = [node for node in graph if any(v not in self._constants for v in results_of(node))]
        for view, source in views_of(nodes, given, returned, self.line.env).items():
            self.line.views[view], self.line.owners[view] = source, self.line.owner(source)
        for node in nodes:
            if is_branch(node):
                self._add_branches(node)
            elif is_loop(node):
                self._add_loop(node)
            else:
                self._add(Moment("run", node, results_of(node)), reads(node))

    def read(self, values: Iterable[ir.Value | None]) -> None:
        """By the step that is added next."""
        for value in values:
            if value is not None:
                self.line.last_read[self.line.owner(value)] = self._next

    def _add(self, moment: Moment, read: Iterable[ir.Value | None] = ()) -> Moment:
        self.read([*read, *(source for source, _ in moment.hands)])
        self.line.moments.append(moment)
        return moment

    def _add_branches(self, node: ir.Node) -> None:
        """The results hold their place all through the second branch, so that is the lighter."""
        self._add(Moment("test", node), node.inputs)
        branches = {name: node.attributes[name].as_graph() for name in _BRANCHES}
        for name in sorted(branches, key=lambda name: -self._made_bytes(branches[name])):
            start = self._add(Moment("branch", node, body=name))
            self.add_graph(branches[name], set(), set())
            hands = _pairs(branches[name].outputs, node.outputs)
            self._add(Moment("join", node, results_of(node), hands))
            start.jump = self._next

    def _add_loop(self, node: ir.Node) -> None:
        [body] = bodies(node)
        parts = roles(node, body)
        carried, stacked = parts.carried, [value for value in parts.stacked if value.name]
        initial = node.inputs[1:] if node.op_type == "Loop" else node.inputs
        self._add(Moment("enter", node, [*carried, *stacked], _pairs(initial, carried)))
        head = self._next
        fresh = [value for value in body.inputs if value not in carried]
        trip = self._add(Moment("trip", node, fresh), [*parts.every_trip, *carried])
        self.add_graph(body, set(), set())
        repeat = Moment("repeat", node, hands=_pairs(body.outputs, carried), jump=head)
        self._add(repeat, [*body.outputs, *parts.every_trip, *captured(node)])
        trip.jump = self._next
        finals = _pairs(carried[len(carried) - len(parts.finals) :], parts.finals)
        self.line.moments.append(Moment("leave", node, stacked, finals))

    def _made_bytes(self, body: ir.Graph) -> int:
        env = self.line.env
        made = (value for node in body.all_nodes() for value in node.outputs)
        return sum(env[value].nbytes for value in made if value in env)

    @property
    def _next(self) -> int:
        return len(self.line.moments)


def _pairs(sources: Iterable[ir.Value | None], targets: Iterable[ir.Value]) -> list[Pair]:
    return [(a, b) for a, b in zip(sources, targets, strict=False) if a is not None and b.name]
