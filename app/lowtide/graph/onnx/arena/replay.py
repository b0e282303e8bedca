"""Checks a model's plan by running it on tags in place of data. It shares no code with the planner.

The model says what each value must hold, and the plan says which bytes are written and copied.
Every read compares the two. Both branches of an If run from the same memory, and only what both
leave intact survives. A loop takes two trips, and its results are checked after none, one and two.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NoReturn

import onnx_ir as ir

from lowtide.graph.layout import Layout, Place, Step
from lowtide.graph.onnx.operators import is_elementwise, is_view, reads
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import ShapeEnv
from lowtide.graph.plans import InvalidPlan, Plan

_Values = Iterable[ir.Value | None]

Span = tuple[int, int]
Tag = object


def replay(model: ir.Model, env: ShapeEnv, plan: Plan) -> None:
    """Raise `InvalidPlan` unless a runtime that follows the plan computes what the model does."""
    if plan.layout is None:
        raise InvalidPlan("The plan does not say where the model's values live.")
    _Machine(model, env, plan, plan.layout).run()


class _Machine:
    def __init__(self, model: ir.Model, env: ShapeEnv, plan: Plan, layout: Layout) -> None:
        self._model, self._env, self._layout = model, env, layout
        self._bytes = TaggedBytes(plan, layout)
        self._meaning: dict[ir.Value, Tag] = {}

    def run(self) -> None:
        graph = self._model.graph
        for value in graph.inputs:
            self._give(value)
        self._graph(graph, trips=2)
        if self._bytes.at + 1 != len(self._layout.steps):
            self._bytes.fail("The model ends before the plan does")
        self._check(graph.outputs)
        spans = [span for value in set(graph.outputs) if (span := self._bytes.span(name_of(value)))]
        if len(set(spans)) < len(spans):
            self._bytes.fail("Two of the model's outputs share their bytes")

    def _graph(self, graph: ir.Graph, trips: int) -> None:
        for value in graph.initializers.values():
            self._give(value)
        for node in graph:
            following = self._layout.steps[self._bytes.at + 1 : self._bytes.at + 2]
            kind = next((step.kind for step in following if step.node == node.name), None)
            if kind is None:
                self._fold(node)
            elif kind == "test":
                self._if(node, trips)
            elif kind == "enter":
                self._loop(node, trips)
            else:
                self._compute(node)

    def _fold(self, node: ir.Node) -> None:
        """A node with no step is computed ahead of time."""
        made = [value for value in node.outputs if value.name]
        names = map(name_of, [*reads(node), *made] if made else [])
        if any(self._bytes.place(name).storage != "constant" for name in names):
            self._bytes.fail(f"{node.name!r} is left out, though it needs more than weights")
        for value in made:
            self._give(value)

    def _compute(self, node: ir.Node) -> None:
        step = self._advance("run", node)
        given, made = reads(node), [value for value in node.outputs if value.name]
        self._check(given)
        for value in made:
            is_same = is_view(node) and value is node.outputs[0]
            self._check_overlap(node, value, given, is_same=is_same)
            self._define(value, self._meaning[given[0]] if is_same else object())
        room = self._bytes.buffer_span(step.scratch) if step.scratch else (0, 0)
        if any(overlap(room, self._bytes.span(name_of(value))) for value in given):
            self._bytes.fail(f"The scratch space of {node.name!r} lies on one of its inputs")
        if step.scratch:
            self._bytes.memory.write(room, object())
        self._check(made)

    def _check_overlap(
        self, node: ir.Node, result: ir.Value, given: Sequence[ir.Value], *, is_same: bool
    ) -> None:
        span = self._bytes.span(name_of(result))
        for value in given:
            if not overlap(span, other := self._bytes.span(name_of(value))):
                continue
            if span != other or not (is_same or self._is_in_step(node, value, result)):
                self._bytes.fail(f"{node.name!r} writes {result.name!r} over {value.name!r}")

    def _is_in_step(self, node: ir.Node, source: ir.Value, result: ir.Value) -> bool:
        """Whether each element of the result is made from the one that it replaces."""
        if source not in self._env or result not in self._env:
            return False
        old, new = self._env[source], self._env[result]
        if (old.elements, old.nbytes) != (new.elements, new.nbytes):
            return False
        if node.op_identifier() in self._model.functions:
            return len({self._env[v].shape for v in node.outputs if v in self._env}) == 1 and (
                self._is_kernel(node)
            )
        return is_elementwise(node)

    def _is_kernel(self, call: ir.Node) -> bool:
        """Whether all that follows from the call's arguments is elementwise."""
        functions = self._model.functions
        function = functions[call.op_identifier()]
        bound = zip(function.inputs, call.inputs, strict=False)
        fixed = {a for a, b in bound if b in self._env and self._env[b].data is not None}
        for node in function:
            if fixed.issuperset(reads(node)):
                fixed.update(node.outputs)
            elif not (
                self._is_kernel(node) if node.op_identifier() in functions else is_elementwise(node)
            ):
                return False
        return True

    def _if(self, node: ir.Node, trips: int) -> None:
        self._advance("test", node)
        self._check(node.inputs)
        before, tags = self._bytes.memory.held, {v: object() for v in node.outputs if v.name}
        waiting, outcomes = {"then_branch", "else_branch"}, []
        while waiting:
            start = self._advance("branch", node)
            if start.body not in waiting:
                self._bytes.fail(f"{node.name!r} has no further branch {start.body!r}")
            waiting.remove(start.body)
            body = node.attributes[start.body].as_graph()
            self._bytes.memory = Memory(before)
            self._graph(body, trips)
            self._copy(self._advance("join", node))
            self._expect_jump(start, self._bytes.at + 1)
            self._receive(node.outputs, [self._meaning[value] for value in body.outputs])
            for value, tag in tags.items():
                self._define(value, tag)
            outcomes.append(self._bytes.memory.held)
        intact = set(outcomes[0])
        self._bytes.memory = Memory(each for each in outcomes[1] if each in intact)

    def _loop(self, node: ir.Node, trips: int) -> None:
        """Loops within take one trip during the second, so nesting costs only its square."""
        body = node.attributes["body"].as_graph()
        formal = list(body.inputs)
        if node.op_type == "Loop":
            fresh, carried, initial, drivers = (
                formal[:1],
                formal[1:],
                node.inputs[1:],
                node.inputs[:1],
            )
            kept = carried[1:]
        else:
            count = len(formal) - node.attributes.get_int("num_scan_inputs", 1)
            fresh, carried = formal[count:], formal[:count]
            initial, drivers, kept = node.inputs[:count], node.inputs[count:], carried
        stacks = [value for value in node.outputs[len(kept) :] if value.name]

        self._copy(self._advance("enter", node))
        starts = dict(zip(carried, initial, strict=False))
        for value in (*stacks, *(each for each in carried if starts.get(each) is None)):
            self._define(value, object())
        self._receive(carried, [self._meaning[starts.get(value) or value] for value in carried])
        head = self._bytes.at + 1
        for trip in range(trips):
            self._bytes.at = head - 1
            start = self._advance("trip", node)
            self._check([*drivers, *stacks])
            for last, final in zip(kept, node.outputs, strict=False):
                if final.name and self._bytes.span(name_of(last)) != self._bytes.where(
                    name_of(final)
                ):
                    self._bytes.fail(f"{final.name!r} is not where the loop leaves it")
            for value in fresh:
                self._define(value, object())
            self._check([*drivers, *carried])
            self._graph(body, 1 if trip else trips)
            repeat = self._advance("repeat", node)
            self._check([*body.outputs, *stacks])
            self._copy(repeat)
            self._receive(carried, [self._meaning[value] for value in body.outputs])
            self._check([*drivers, *stacks])
            self._expect_jump(repeat, head)
            self._expect_jump(start, self._bytes.at + 1)
        self._advance("leave", node)
        self._check(stacks)
        for last, final in zip(kept, node.outputs, strict=False):
            if final.name:
                self._bytes.outside[name_of(final)] = self._bytes.outside.get(name_of(last))
                self._receive([final], [self._meaning[last]])

    def _copy(self, step: Step) -> None:
        for source, target in step.copies:
            if overlap(self._bytes.span(source), self._bytes.span(target)):
                self._bytes.fail(f"The copy of {source!r} to {target!r} overlaps itself")
            self._bytes.store(target, self._bytes.load(source))

    def _receive(self, values: Iterable[ir.Value], tags: Iterable[Tag]) -> None:
        """The plan must have brought the tags there. Each then stands for this hand-over alone."""
        named = {value: tag for value, tag in zip(values, tags, strict=False) if value.name}
        self._meaning.update(named)
        self._check(named)
        for value in named:
            self._define(value, object())
        self._check(named)

    def _give(self, value: ir.Value) -> None:
        if self._bytes.place(name_of(value)).storage not in ("input", "constant"):
            self._bytes.fail(f"{value.name!r} is given to the model, and can't be in the arena")
        self._meaning[value] = self._bytes.outside[name_of(value)] = object()

    def _define(self, value: ir.Value, tag: Tag) -> None:
        name = name_of(value)
        place, info = self._bytes.place(name), self._env.get(value)
        if place.storage == "arena" and info and (place.size or 0) < info.nbytes:
            self._bytes.fail(f"{name!r} needs {info.nbytes} bytes, and has {place.size}")
        self._meaning[value] = tag
        if place.storage in ("input", "constant"):
            self._bytes.outside[name] = self._bytes.outside.get(place.source or "")
        else:
            self._bytes.store(name, tag)

    def _check(self, values: _Values) -> None:
        for value in values:
            if value is None or self._bytes.place(name_of(value)).size == 0:
                continue
            if self._bytes.load(name_of(value)) is not self._meaning[value]:
                self._bytes.fail(f"{value.name!r} is needed, and its bytes hold something else")

    def _advance(self, kind: str, node: ir.Node) -> Step:
        self._bytes.at += 1
        found = self._layout.steps[self._bytes.at : self._bytes.at + 1]
        if [(step.kind, step.node) for step in found] != [(kind, node.name)]:
            self._bytes.fail(f"The {kind} step of {node.name!r} is missing")
        return found[0]

    def _expect_jump(self, step: Step, target: int) -> None:
        if step.jump != target:
            self._bytes.fail(f"The {step.kind} step of {step.node!r} must jump to step {target}")


class Memory:
    """Disjoint spans, in order. A write to any part of one destroys all of it."""

    def __init__(self, held: Iterable[tuple[Span, Tag]] = ()) -> None:
        self.held = list(held)

    def write(self, span: Span, tag: Tag) -> None:
        first = bisect_left(self.held, span[0] + 1, key=lambda each: each[0][1])
        last = bisect_left(self.held, span[1], key=lambda each: each[0][0])
        self.held[first:last] = [(span, tag)]

    def read(self, span: Span) -> Tag:
        at = bisect_left(self.held, span[0], key=lambda each: each[0][0])
        return next((tag for where, tag in self.held[at : at + 1] if where == span), None)


class TaggedBytes:
    """The values' places at step `at` of a plan. Any misuse of one raises `InvalidPlan`."""

    def __init__(self, plan: Plan, layout: Layout) -> None:
        self._layout = layout
        self._buffers = {
            b.id: (b, at) for b, at in zip(plan.buffers, plan.offsets.tolist(), strict=True)
        }
        self.memory = Memory()
        self.outside: dict[str, Tag] = {}
        self.at = -1

    def store(self, name: str, tag: Tag) -> None:
        if span := self.span(name):
            self.memory.write(span, tag)
        else:
            self.outside[name] = tag

    def load(self, name: str) -> Tag:
        return self.memory.read(span) if (span := self.span(name)) else self.outside.get(name)

    def span(self, name: str) -> Span | None:
        """The bytes of a value that is used now, whose buffer must therefore be live."""
        if span := self.where(name):
            self.buffer_span(self.place(name).buffer or "")
        return span

    def where(self, name: str) -> Span | None:
        place = self.place(name)
        if place.storage != "arena" or not place.size:
            return None
        if place.buffer not in self._buffers or place.size > self._buffers[place.buffer][0].size:
            self.fail(f"{name!r} has no buffer that holds it")
        start = self._buffers[place.buffer][1]
        return start, start + place.size

    def buffer_span(self, name: str) -> Span:
        buffer, start = self._buffers[name]
        if not buffer.lower <= self.at < buffer.upper:
            self.fail(f"Buffer {name!r} is used outside its lifetime")
        return start, start + buffer.size

    def place(self, name: str) -> Place:
        if name not in self._layout.values:
            self.fail(f"{name!r} has no place")
        return self._layout.values[name]

    def fail(self, fault: str) -> NoReturn:
        raise InvalidPlan(f"{fault}, at step {self.at} of the plan.")


def overlap(a: Span | None, b: Span | None) -> bool:
    return a is not None and b is not None and max(a[0], b[0]) < min(a[1], b[1])
