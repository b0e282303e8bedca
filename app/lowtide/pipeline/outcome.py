"""What the stages for one kind of input hand to the stage that writes the artifacts."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lowtide.contract.results import Measured, Planned, RecomputedEdge, Verification
from lowtide.contract.split import Split
from lowtide.graph.costs import CostGraph
from lowtide.graph.plans import Plan


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """`plan` is a validated plan of `graph`, which a buffer list lacks.

    `reference` is the plan that it is compared with: the input as it stands, which is
    `reference_graph` if passes have rewritten the graph.
    """

    graph: CostGraph | None
    reference_graph: CostGraph | None = None
    reference: Plan
    plan: Plan
    planned: Planned
    verification: Verification
    measured: Measured | None = None
    budget_bytes: int | None = None
    budget_met: bool | None = None
    weight_bytes: int = 0
    recomputed_edges: tuple[RecomputedEdge, ...] = ()
    split: Split | None = None
    opened_reference: Plan | None = None
    opened_plan: Plan | None = None
    """The same runs with steps inside their loops, if the plans have loops and no such steps."""
    modules: Mapping[str, str] = field(default_factory=dict)
    """For a node of the reference, the path of its module, where the exporter recorded one."""
