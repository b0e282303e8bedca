"""What a report is made from: a result, its plans, and each plan's timeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lowtide.contract.options import Options
from lowtide.contract.results import Result
from lowtide.graph.buffers import BufferList, Pieces, pieces_of
from lowtide.graph.costs import CostGraph, Node
from lowtide.graph.plans import Plan

_MOST_STEPS_A_BORDER = 4
_FEW_STEPS = 1024


@dataclass(frozen=True, eq=False)
class Timeline:
    """Time as the pictures count it: in moments from 0, however large or sparse the steps are.

    Moment `m` is the steps from `steps[m]` up to `steps[m + 1]`.
    """

    steps: NDArray[np.int64]
    pieces: Pieces
    """With lifetimes in moments."""
    live_bytes: NDArray[np.int64]

    @property
    def moments(self) -> int:
        return len(self.live_bytes)

    @property
    def is_even(self) -> bool:
        """Each moment is one step."""
        return int(self.steps[-1]) - int(self.steps[0]) == self.moments

    @property
    def peak_moment(self) -> int:
        return int(self.live_bytes.argmax())

    @property
    def held_bytes(self) -> NDArray[np.int64]:
        """By piece."""
        return self.pieces.top - self.pieces.bottom

    def live_at(self, moment: int) -> NDArray[np.intp]:
        """The pieces, the largest first."""
        live = np.flatnonzero((self.pieces.lower <= moment) & (moment < self.pieces.upper))
        return live[np.argsort(-self.held_bytes[live], kind="stable")]


def timeline_of(buffers: BufferList, *, least_steps: int = 0) -> Timeline:
    pieces = pieces_of(buffers)
    steps = _steps(np.concatenate((pieces.lower, pieces.upper)), least_steps)
    lower, upper = steps.searchsorted(pieces.lower), steps.searchsorted(pieces.upper)
    change_bytes = np.zeros(len(steps), np.int64)
    np.add.at(change_bytes, lower, pieces.top - pieces.bottom)
    np.add.at(change_bytes, upper, pieces.bottom - pieces.top)
    return Timeline(steps, pieces._replace(lower=lower, upper=upper), change_bytes.cumsum()[:-1])


def _steps(borders: NDArray[np.int64], least_steps: int) -> NDArray[np.int64]:
    """Every step or, if nothing happens at most of them, only those at which something does."""
    first, last = int(borders.min(initial=0)), int(borders.max(initial=max(least_steps, 1)))
    if least_steps or last - first <= max(_MOST_STEPS_A_BORDER * len(borders), _FEW_STEPS):
        return np.arange(first, last + 1)
    return np.unique(borders)


@dataclass(frozen=True, eq=False)
class Run:
    """A plan and its graph, which a buffer list lacks."""

    plan: Plan
    graph: CostGraph | None

    @cached_property
    def timeline(self) -> Timeline:
        return timeline_of(self.plan.buffers, least_steps=len(self.nodes))

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The one that runs at each step."""
        named = {node.name: node for node in self.graph.nodes} if self.graph else {}
        return tuple(named[name] for name in self.plan.step_nodes)

    @cached_property
    def inner_names(self) -> tuple[str, ...]:
        """Of the node at each step, which may be in the body of the one in `nodes`."""
        layout = self.plan.layout
        return tuple(step.node for step in layout.steps) if layout else self.plan.schedule


@dataclass(frozen=True, kw_only=True)
class Material:
    file_name: str
    result: Result
    options: Options
    before: Run
    after: Run
    written: Run | None = None
    """The run of plan.csv, if that holds as one buffer each loop that `after` opens."""
    modules: Mapping[str, str] = field(default_factory=dict)
    """For a node, the path of its module, where the exporter recorded one."""
    has_sample: bool = False
