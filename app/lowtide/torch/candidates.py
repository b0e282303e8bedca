"""The plans that compete for one graph, and the measure that they compete under."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from torch import fx

from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule, listed
from lowtide.torch.checkpoints import schedule_as_written
from lowtide.torch.footprint import Allowance, Footprint, constrained, footprint
from lowtide.torch.fusion import Fusion, fuse, no_fusion
from lowtide.torch.joint import Joint, read_joint
from lowtide.torch.lowering import lower
from lowtide.torch.snapshots import Snapshots, plan_snapshots

Rank = tuple[bool, int, float]
"""Lower is better."""


@dataclass(frozen=True)
class Goal:
    """The least time within the budget or, failing that, the lowest peak within the time."""

    budget_bytes: int | None
    most_seconds: float

    def rank(self, peak_bytes: int, seconds: float) -> Rank:
        return seconds > self.most_seconds, max(peak_bytes, self.budget_bytes or 0), seconds

    def rank_of(self, candidate: "Candidate") -> Rank:
        return self.rank(candidate.peak_bytes, candidate.seconds)

    def is_met_by(self, candidate: "Candidate") -> bool:
        return self.rank_of(candidate)[:2] == (False, self.budget_bytes)


@dataclass(frozen=True)
class Rival:
    """What is predicted of a partition that the compiler would make by itself."""

    footprint: Footprint
    """At first a hopeful guess."""
    seconds: float
    find_footprint: Callable[[], Footprint]
    """Asks the compiler, which takes a while."""

    def checked(self) -> Self:
        return replace(self, footprint=self.find_footprint())


@dataclass(frozen=True)
class Compiler:
    """What the planner knows of the compiler that will run its plan."""

    fusion_of: Callable[[Joint], Fusion] = no_fusion
    rival: Rival | None = None


EAGER = Compiler()


@dataclass(frozen=True)
class Variant:
    """A joint graph, with or without loops, as the compiler's kernels will run it."""

    joint: Joint
    snapshots: Snapshots
    graph: CostGraph
    posed: CostGraph
    """What the solver is given: `graph`, with room for the rest of the step."""

    @classmethod
    def of(
        cls,
        module: fx.GraphModule,
        result_count: int,
        allowance: Allowance | None,
        compiler: Compiler,
    ) -> Self:
        joint = read_joint(module, result_count)
        if (fusion := compiler.fusion_of(joint)).kernels:
            joint = read_joint(fuse(module, fusion), result_count)
        snapshots = plan_snapshots(joint)
        graph = lower(joint, snapshots)
        return cls(joint, snapshots, graph, constrained(graph, allowance))

    @cached_property
    def as_listed(self) -> "Candidate":
        return Candidate(self, listed(self.graph))

    @cached_property
    def as_written(self) -> "Candidate":
        """Under the model's own checkpoints."""
        schedule = schedule_as_written(self.joint, self.graph)
        return self.as_listed if schedule == self.as_listed.schedule else Candidate(self, schedule)


@dataclass(frozen=True)
class Candidate:
    variant: Variant
    schedule: Schedule

    @cached_property
    def footprint(self) -> Footprint:
        return footprint(self.variant.graph, self.schedule)

    @cached_property
    def peak_bytes(self) -> int:
        """With the room for the rest of the step."""
        if self.variant.posed is self.variant.graph:
            return self.footprint.peak_bytes
        return footprint(self.variant.posed, self.schedule).peak_bytes

    @cached_property
    def seconds(self) -> float:
        runs = Counter(self.schedule)
        return math.fsum(runs[node.name] * node.cost for node in self.variant.graph.nodes)
