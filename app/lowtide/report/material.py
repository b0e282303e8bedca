"""What a report is made from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from lowtide.contract.options import Options
from lowtide.contract.results import Result
from lowtide.graph.costs import CostGraph, Node
from lowtide.graph.plans import Plan
from lowtide.report.timeline import Timeline, timeline_of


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
