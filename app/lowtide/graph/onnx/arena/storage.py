"""Assigns a model's values to buffers, given their live intervals.

Values take turns in one buffer if they are a value and its views, a chain of results written in
place, a carried value from trip to trip, or a result of an If and what each branch makes for it.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from lowtide.graph.buffers import Buffer, BufferList
from lowtide.graph.layout import Layout, Place, Sharing, Step, StepKind
from lowtide.graph.liveness import interval_ends
from lowtide.graph.onnx.control_flow import is_loop, roles
from lowtide.graph.onnx.costs import ScratchRule, tiled_scratch_bytes
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.liveness import FlowGraph, FlowStep, Move, body_peak
from lowtide.graph.onnx.lower import needs_of, overwritable, views_of
from lowtide.graph.onnx.operators import constant_values, reads
from lowtide.graph.onnx.structure import FreshNames, bodies, graphs_within, name_of, values_of
from lowtide.graph.onnx.tensor_info import ShapeEnv


@dataclass(frozen=True)
class Storage:
    """`forms` has the type and shape that each buffer was opened for."""

    layout: Layout
    buffers: BufferList
    forms: Mapping[str, str]


@dataclass(eq=False)
class _Block:
    """A buffer that values may still join. `members` are their names."""

    name: str
    lower: int
    upper: int
    size: int
    form: str = ""
    members: list[str] = field(default_factory=list)


def storage_of(
    model: OnnxModel, env: ShapeEnv, *, in_place: bool, scratch: ScratchRule = tiled_scratch_bytes
) -> Storage:
    """The buffers for the nodes in their listed order. It takes linear time for each body level."""
    graph, constants = model.ir.graph, constant_values(model.ir)
    env = _with_steady_shapes(graph, env)
    flow = FlowGraph(graph, env, constants)
    intervals = _Intervals(graph, flow, env, constants)
    assigner = _Assigner(model, env, intervals, constants, in_place, scratch)
    steps = tuple(map(assigner.step, flow.steps))
    blocks = [block for block in assigner.blocks if block.members]
    places = _outside(model.ir, constants) | assigner.places
    for block in blocks:
        places |= {n: replace(places[n], buffer=block.name) for n in block.members if n in places}
    rows = (Buffer(b.name, b.lower, min(b.upper, len(steps)), b.size) for b in blocks)
    return Storage(Layout(steps, places), BufferList.of(rows), {b.name: b.form for b in blocks})


def _outside(model: ir.Model, constants: set[ir.Value]) -> dict[str, Place]:
    """Every value's place, unless a step gives it another."""
    values = (value for graph in graphs_within(model.graph) for value in values_of(graph))
    places = {name_of(v): Place("constant" if v in constants else "internal") for v in values}
    return places | {name_of(value): Place("input") for value in model.graph.inputs}


def _with_steady_shapes(graph: ir.Graph, env: ShapeEnv) -> ShapeEnv:
    """Without the carried values that change shape, and all that a body makes from those."""

    def shape(value: ir.Value) -> tuple[int, ...] | None:
        return env[value].shape if value in env else None

    changing: set[ir.Value] = set()
    for scope in graphs_within(graph):
        for node in scope:
            if changing and not changing.isdisjoint(reads(node)):
                changing.update(node.outputs, *(body.inputs for body in bodies(node)))
            if is_loop(node):
                [body] = bodies(node)
                kept = roles(node, body).carried
                pairs = list(zip(body.outputs, kept, strict=False))[node.op_type == "Loop" :]
                changing.update(b for a, b in pairs if shape(a) != shape(b))
    return {value: info for value, info in env.items() if value not in changing}


class _Intervals:
    """Where each live interval ends. A view extends that of its *owner*, whose bytes it uses."""

    def __init__(
        self, graph: ir.Graph, flow: FlowGraph, env: ShapeEnv, constants: set[ir.Value]
    ) -> None:
        nodes = (step.node for step in flow.steps if step.kind == "run")
        self.views = views_of(nodes, {*graph.inputs, *constants}, set(graph.outputs), env)
        self._owners: dict[ir.Value, ir.Value] = {}
        for view, source in self.views.items():
            self._owners[view] = self.owner(source)
        ends = interval_ends(flow.blocks, flow.successors)
        ends |= dict.fromkeys(graph.outputs, len(flow.steps))
        self.ends = {self.owner(value): ends[value] for value in sorted(ends, key=ends.__getitem__)}

    def owner(self, value: ir.Value) -> ir.Value:
        return self._owners.get(value, value)


class _Assigner:
    """Visits the steps in order, and gives a place to each value that a step writes."""

    def __init__(
        self,
        model: OnnxModel,
        env: ShapeEnv,
        intervals: _Intervals,
        constants: set[ir.Value],
        in_place: bool,
        scratch: ScratchRule,
    ) -> None:
        self.blocks: list[_Block] = []
        self.places: dict[str, Place] = {}
        self._model, self._env, self._constants = model, env, constants
        self._intervals, self._in_place, self._scratch_rule = intervals, in_place, scratch
        self._names = FreshNames(model.ir.graph)
        self._block_of: dict[str, _Block] = {}
        self._branch_at: dict[ir.Node, int] = {}
        self._now = -1
        self._rules: Mapping[StepKind, Callable[[FlowStep, Step], Step]] = {
            "run": self._run,
            "test": self._make,
            "branch": self._branch,
            "join": self._join,
            "enter": self._enter,
            "trip": self._make,
            "repeat": self._repeat,
            "leave": self._leave,
        }

    def step(self, flow: FlowStep) -> Step:
        self._now += 1
        plain = Step(flow.kind, flow.node.name or "", flow.body, jump=flow.jump)
        return self._rules[flow.kind](flow, plain)

    def _make(self, flow: FlowStep, step: Step) -> Step:
        for value in flow.defs:
            self._open(value)
        return step

    def _run(self, flow: FlowStep, step: Step) -> Step:
        node, env = flow.node, self._env
        needs = needs_of(self._model, node, env, self._scratch_rule)
        taken: set[ir.Value] = set()
        for value in flow.defs:
            if (source := self._intervals.views.get(value)) is not None:
                self._share(value, source, "view")
            else:
                offered = overwritable(node, value, env) if needs.is_elementwise else []
                self._overwrite_or_open(value, offered, taken)
        inner_bytes = body_peak(node, env, self._constants, self._scratch_rule)
        if not (size := needs.working_bytes + inner_bytes):
            return step
        return replace(
            step, scratch=self._block(self._names.like(f"{node.name}:scratch"), size).name
        )

    def _branch(self, flow: FlowStep, step: Step) -> Step:
        self._branch_at[flow.node] = self._now
        return step

    def _join(self, flow: FlowStep, step: Step) -> Step:
        """A result that the branch itself makes is made in the If's buffer, which saves a copy."""
        for source, result in flow.moves:
            if name_of(result) not in self.places:
                self._open(result)
            own, made = self._find(result), self._find(source)
            if own is None:
                continue
            own.upper = max(own.upper, self._now + 1)
            is_local = made is not None and made.lower > self._branch_at[flow.node]
            is_free = all(self._find(other) is not made for other in flow.defs)
            if made and is_local and is_free and made.size == own.size:
                self._merge(made, into=own)
        return replace(step, copies=self._copies(flow.moves))

    def _enter(self, flow: FlowStep, step: Step) -> Step:
        initial = {carried: value for value, carried in flow.moves}
        taken: set[ir.Value] = set()
        for value in flow.defs:
            source = initial.get(value)
            fits = source is not None and self._size(source) == self._size(value)
            self._overwrite_or_open(value, [source] if source and fits else [], taken)
        return replace(step, copies=self._copies(flow.moves))

    def _repeat(self, flow: FlowStep, step: Step) -> Step:
        """A value that lies where another is about to be copied is first moved aside."""
        targets = self._keep(carried for _, carried in flow.moves)
        aside, copies = [], []
        for source, target in self._copies(flow.moves):
            if (block := self._block_of.get(source)) in targets and block:
                spare = self._block(self._names.like(f"{target}:next"), block.size, block.form)
                self.places[spare.name] = Place("arena", size=spare.size)
                aside.append((source, spare.name))
                copies.append((spare.name, target))
            else:
                copies.append((source, target))
        return replace(step, copies=(*aside, *copies))

    def _leave(self, flow: FlowStep, step: Step) -> Step:
        for carried, final in flow.moves:
            self._share(final, carried, "carried")
        return step

    def _overwrite_or_open(
        self, value: ir.Value, offered: Iterable[ir.Value], taken: set[ir.Value]
    ) -> None:
        for source in offered if self._in_place else ():
            owner = self._intervals.owner(source)
            if (
                self._find(source)
                and self._intervals.ends[owner] == self._now
                and owner not in taken
            ):
                taken.add(owner)
                self._share(value, source, "in_place")
                return
        self._open(value)

    def _open(self, value: ir.Value) -> None:
        name = name_of(value)
        if (info := self._env.get(value)) is None:
            self.places[name] = Place("dynamic")
            return
        self.places[name] = Place("arena", size=info.nbytes)
        self._hold(self._block(name, info.nbytes, info.form), value)

    def _share(self, value: ir.Value, source: ir.Value, sharing: Sharing) -> None:
        given = Place("constant" if source in self._constants else "input")
        place = self.places.get(name_of(source), given)
        self.places[name_of(value)] = replace(place, sharing=sharing, source=name_of(source))
        if block := self._find(source):
            block.members.append(name_of(value))
            self._hold(block, value)

    def _block(self, name: str, size: int, form: str = "") -> _Block:
        self.blocks.append(_Block(name, self._now, self._now + 1, size, form, [name]))
        return self.blocks[-1]

    def _hold(self, block: _Block, value: ir.Value) -> None:
        self._block_of[name_of(value)] = block
        block.upper = max(block.upper, self._now + 1, self._intervals.ends.get(value, 0) + 1)

    def _keep(self, values: Iterable[ir.Value]) -> set[_Block]:
        """Extends their buffers through this step, and returns those."""
        blocks = {block for value in values if (block := self._find(value))}
        for block in blocks:
            block.upper = max(block.upper, self._now + 1)
        return blocks

    def _merge(self, block: _Block, *, into: _Block) -> None:
        into.lower, into.upper = min(into.lower, block.lower), max(into.upper, block.upper)
        into.members += block.members
        self._block_of.update(dict.fromkeys(block.members, into))
        block.members = []

    def _copies(self, moves: Iterable[Move]) -> tuple[tuple[str, str], ...]:
        return tuple(
            (name_of(source), name_of(target))
            for source, target in moves
            if self._find(source) is None or self._find(source) is not self._find(target)
        )

    def _find(self, value: ir.Value) -> _Block | None:
        return self._block_of.get(name_of(value))

    def _size(self, value: ir.Value) -> int | None:
        info = self._env.get(value)
        return None if info is None else info.nbytes
