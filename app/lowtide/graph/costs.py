"""The cost graph: sizes and costs, with no weights, and the formula behind the costs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True, slots=True)
class Value:
    """Either `size_bytes` of storage of its own, or a view of one of its node's inputs."""

    size_bytes: int = 0
    alias_of: str | None = None


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    cost: float
    recompute: bool = True
    after: tuple[str, ...] = ()


@dataclass(frozen=True)
class CostGraph:
    """`nodes` is in a runnable order, the baseline. `inputs` are the caller's and not counted."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    values: Mapping[str, Value]
    nodes: tuple[Node, ...]
    forms: Mapping[str, str] = field(default_factory=dict)
    """Each value's type and shape, where the graph comes from a model."""
    overwrites: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For a value, the inputs of its node that it could be written over."""

    @cached_property
    def storage(self) -> Mapping[str, str]:
        """For each value, the one whose bytes it uses. The caller's storage is left out."""
        storage: dict[str, str] = {}
        for name in (name for node in self.nodes for name in node.outputs):
            if (base := self.values[name].alias_of) is None:
                storage[name] = name
            elif base in storage:
                storage[name] = storage[base]
        return storage


@dataclass(frozen=True)
class Roofline:
    """A device's speeds, in any unit of time. Arithmetic and memory traffic do not overlap."""

    flop_rate: float
    byte_rate: float
    dispatch_time: float = 0.0

    def time(self, flops: float, traffic_bytes: float) -> float:
        """How long one kernel takes."""
        return self.dispatch_time + flops / self.flop_rate + traffic_bytes / self.byte_rate
