"""What a recomputation solver is asked."""

from dataclasses import dataclass

from lowtide.solvers.compiling import Ints
from lowtide.solvers.dataflow import Dataflow


@dataclass(frozen=True)
class Problem:
    """From the schedule `start`, bring the peak down to `budget_bytes` at the least extra cost.

    `max_extra_cost` is the firmer limit. A budget of 0 asks for the lowest peak within it.
    """

    flow: Dataflow
    start: Ints
    budget_bytes: int
    max_extra_cost: float
