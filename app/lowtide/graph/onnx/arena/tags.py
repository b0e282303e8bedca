"""An arena that holds tags in place of data, for replaying a plan."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import NoReturn

from lowtide.graph.layout import Layout, Place
from lowtide.graph.plans import InvalidPlan, Plan

Span = tuple[int, int]
Tag = object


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
        """Of a value that is used now."""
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
