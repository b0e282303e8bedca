"""What a runtime needs beside the offsets: the steps to take, and where each value lives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

StepKind = Literal["run", "test", "branch", "join", "enter", "trip", "repeat", "leave"]
Storage = Literal["arena", "input", "constant", "dynamic", "internal"]
Sharing = Literal["view", "in_place", "carried"]


@dataclass(frozen=True)
class Step:
    """One moment of buffers' lifetimes. docs/arena.md says what each kind does."""

    kind: StepKind
    node: str
    body: str | None = None
    copies: tuple[tuple[str, str], ...] = ()
    """From a value to a value, one after another."""
    scratch: str | None = None
    jump: int | None = None


@dataclass(frozen=True)
class Place:
    """A value in the arena starts where its buffer does."""

    storage: Storage
    buffer: str | None = None
    size: int | None = None
    sharing: Sharing | None = None
    source: str | None = None
    """The value whose bytes it shares."""


@dataclass(frozen=True)
class Layout:
    steps: tuple[Step, ...]
    values: Mapping[str, Place]

    def outer_nodes(self, schedule: tuple[str, ...]) -> tuple[str, ...]:
        """For each step, the scheduled node that it is a part of."""
        scheduled = set(schedule)
        nodes: list[str] = []
        for step in self.steps:
            nodes.append(step.node if step.node in scheduled else nodes[-1])
        return tuple(nodes)

    def document(self, offsets: Mapping[str, int]) -> dict[str, Any]:
        """The fields that it adds to plan.json, given each buffer's offset."""
        return {
            "steps": [_stated(vars(step)) for step in self.steps],
            "values": {
                name: _stated({**vars(place), "offset": offsets.get(place.buffer or "")})
                for name, place in self.values.items()
            },
        }


def _stated(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value not in (None, ())}
