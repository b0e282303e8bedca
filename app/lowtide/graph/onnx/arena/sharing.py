"""Gathers a timeline's values into buffers. The values of one buffer take turns in its bytes.

A buffer is shared by a value and its views, by a chain of results written in place, by a carried
value from trip to trip, and by a result of an If with the value that each branch makes for it.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from lowtide.graph.buffers import Buffer, BufferList
from lowtide.graph.layout import Layout, Place, Sharing, Step, StepKind
from lowtide.graph.onnx.arena.timeline import Moment, Pair, Timeline, timeline_of
from lowtide.graph.onnx.body_peaks import body_peaks
from lowtide.graph.onnx.costs import ScratchRule, tiled_scratch_bytes
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import needs_of, overwritable
from lowtide.graph.onnx.operators import constant_values
from lowtide.graph.onnx.structure import FreshNames, bodies, graphs_within, name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv


@dataclass(frozen=True)
class Storage:
    """`forms` has the type and shape that each buffer was opened for."""

    layout: Layout
    buffers: BufferList
    forms: Mapping[str, str]


@dataclass(eq=False)
class _Block:
    """A buffer in the making."""

    name: str
    lower: int
    upper: int
    size: int
    form: str = ""
    tenants: list[str] = field(default_factory=list)


def storage_of(
    model: OnnxModel, env: ShapeEnv, *, in_place: bool, scratch: ScratchRule = tiled_scratch_bytes
) -> Storage:
    """For the nodes in their listed order. Time is linear, for each level of bodies."""
    constants = constant_values(model.ir)
    line = timeline_of(model.ir.graph, env, constants)
    sharer = _Sharer(model, line, constants, in_place, scratch)
    steps = tuple(map(sharer.step, line.moments))
    blocks = [block for block in sharer.blocks if block.tenants]
    places = _outside(model.ir, constants) | sharer.places
    for block in blocks:
        places |= {n: replace(places[n], buffer=block.name) for n in block.tenants if n in places}
    rows = (Buffer(b.name, b.lower, min(b.upper, len(steps)), b.size) for b in blocks)
    return Storage(Layout(steps, places), BufferList.of(rows), {b.name: b.form for b in blocks})


def _outside(model: ir.Model, constants: set[ir.Value]) -> dict[str, Place]:
    """Every value's place, unless a step gives it another."""
    places = {}
    for graph in graphs_within(model.graph):
        made = (value for node in graph for value in node.outputs if value.name)
        for value in (*graph.inputs, *graph.initializers.values(), *made):
            places[name_of(value)] = Place("constant" if value in constants else "internal")
    return places | {name_of(value): Place("input") for value in model.graph.inputs}


class _Sharer:
    """Takes the moments in order."""

    def __init__(
        self,
        model: OnnxModel,
        line: Timeline,
        constants: set[ir.Value],
        in_place: bool,
        scratch: ScratchRule,
    ) -> None:
        self.blocks: list[_Block] = []
        self.places: dict[str, Place] = {}
        self._model, self._line, self._constants = model, line, constants
        self._in_place, self._scratch_rule = in_place, scratch
        self._names = FreshNames(model.ir.graph)
        self._block_of: dict[str, _Block] = {}
        self._branch_at: dict[ir.Node, int] = {}
        self._now = -1
        self._rules: Mapping[StepKind, Callable[[Moment, Step], Step]] = {
            "run": self._run,
            "test": self._make,
            "branch": self._branch,
            "join": self._join,
            "enter": self._enter,
            "trip": self._make,
            "repeat": self._repeat,
            "leave": self._leave,
        }

    def step(self, moment: Moment) -> Step:
        self._now += 1
        plain = Step(moment.kind, moment.node.name or "", moment.body, jump=moment.jump)
        return self._rules[moment.kind](moment, plain)

    def _make(self, moment: Moment, step: Step) -> Step:
        for value in moment.writes:
            self._open(value)
        return step

    def _run(self, moment: Moment, step: Step) -> Step:
        node, env = moment.node, self._line.env
        needs = needs_of(self._model, node, env, self._scratch_rule)
        taken: set[ir.Value] = set()
        for value in moment.writes:
            if (source := self._line.views.get(value)) is not None:
                self._share(value, source, "view")
            else:
                offered = overwritable(node, value, env) if needs.is_elementwise else []
                self._overwrite_or_open(value, offered, taken)
        if not (size := needs.working_bytes + self._opaque_bytes(node)):
            return step
        return replace(
            step, scratch=self._block(self._names.like(f"{node.name}:scratch"), size).name
        )

    def _branch(self, moment: Moment, step: Step) -> Step:
        self._branch_at[moment.node] = self._now
        return step

    def _join(self, moment: Moment, step: Step) -> Step:
        """What the branch made for itself, it makes in the result's buffer."""
        for source, result in moment.hands:
            if name_of(result) not in self.places:
                self._open(result)
            own, made = self._find(result), self._find(source)
            if own is None:
                continue
            own.upper = max(own.upper, self._now + 1)
            is_local = made is not None and made.lower > self._branch_at[moment.node]
            is_free = all(self._find(other) is not made for other in moment.writes)
            if made and is_local and is_free and made.size == own.size:
                self._merge(made, into=own)
        return replace(step, copies=self._copies(moment.hands))

    def _enter(self, moment: Moment, step: Step) -> Step:
        initial = {carried: value for value, carried in moment.hands}
        taken: set[ir.Value] = set()
        for value in moment.writes:
            source = initial.get(value)
            fits = source is not None and self._size(source) == self._size(value)
            self._overwrite_or_open(value, [source] if source and fits else [], taken)
        return replace(step, copies=self._copies(moment.hands))

    def _repeat(self, moment: Moment, step: Step) -> Step:
        """A value that lies where another is about to be copied is first moved aside."""
        targets = self._keep(carried for _, carried in moment.hands)
        aside, copies = [], []
        for source, target in self._copies(moment.hands):
            if (block := self._block_of.get(source)) in targets and block:
                spare = self._block(self._names.like(f"{target}:next"), block.size, block.form)
                self.places[spare.name] = Place("arena", size=spare.size)
                aside.append((source, spare.name))
                copies.append((spare.name, target))
            else:
                copies.append((source, target))
        return replace(step, copies=(*aside, *copies))

    def _leave(self, moment: Moment, step: Step) -> Step:
        self._keep(moment.writes)
        for carried, final in moment.hands:
            self._share(final, carried, "carried")
        return step

    def _overwrite_or_open(
        self, value: ir.Value, offered: Iterable[ir.Value], taken: set[ir.Value]
    ) -> None:
        for source in offered if self._in_place else ():
            owner = self._line.owner(source)
            if (
                self._find(source)
                and self._line.last_read[owner] == self._now
                and owner not in taken
            ):
                taken.add(owner)
                self._share(value, source, "in_place")
                return
        self._open(value)

    def _open(self, value: ir.Value) -> None:
        name = name_of(value)
        if (info := self._line.env.get(value)) is None:
            self.places[name] = Place("dynamic")
            return
        self.places[name] = Place("arena", size=info.nbytes)
        self._hold(self._block(name, info.nbytes, info.form), value)

    def _share(self, value: ir.Value, source: ir.Value, sharing: Sharing) -> None:
        given = Place("constant" if source in self._constants else "input")
        place = self.places.get(name_of(source), given)
        self.places[name_of(value)] = replace(place, sharing=sharing, source=name_of(source))
        if block := self._find(source):
            block.tenants.append(name_of(value))
            self._hold(block, value)

    def _block(self, name: str, size: int, form: str = "") -> _Block:
        self.blocks.append(_Block(name, self._now, self._now + 1, size, form, [name]))
        return self.blocks[-1]

    def _hold(self, block: _Block, value: ir.Value) -> None:
        self._block_of[name_of(value)] = block
        block.upper = max(block.upper, self._now + 1, self._line.last_read.get(value, 0) + 1)

    def _keep(self, values: Iterable[ir.Value]) -> set[_Block]:
        """Their blocks, made to last through this step."""
        blocks = {block for value in values if (block := self._find(value))}
        for block in blocks:
            block.upper = max(block.upper, self._now + 1)
        return blocks

    def _merge(self, block: _Block, *, into: _Block) -> None:
        into.lower, into.upper = min(into.lower, block.lower), max(into.upper, block.upper)
        into.tenants += block.tenants
        self._block_of.update(dict.fromkeys(block.tenants, into))
        block.tenants = []

    def _copies(self, hands: Iterable[Pair]) -> tuple[tuple[str, str], ...]:
        return tuple(
            (name_of(source), name_of(target))
            for source, target in hands
            if self._find(source) is None or self._find(source) is not self._find(target)
        )

    def _opaque_bytes(self, node: ir.Node) -> int:
        """What the bodies of an unfamiliar operator need."""
        if not bodies(node) or node.graph is None:
            return 0
        return body_peaks(node.graph, self._line.env, self._constants, self._scratch_rule)[node]

    def _find(self, value: ir.Value) -> _Block | None:
        return self._block_of.get(name_of(value))

    def _size(self, value: ir.Value) -> int | None:
        info = self._line.env.get(value)
        return None if info is None else info.nbytes
