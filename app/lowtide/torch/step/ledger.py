"""Holds a whole training step to one budget, however many graphs it has.

Dynamo compiles and runs each graph before it has seen the next. So a graph that is only part of a
step is first planned cautiously: it holds little between its passes, and leaves room for gradients
that are yet unknown. The first backward pass shows the whole step. Its graphs are then dropped from
Dynamo's cache, and each is planned again, in turn, with the others' present plans taken as given.
If the step fitted before, it thus fits after each turn, and the memory to spare buys back time.

Compiling again costs a second trace. In return, a new plan gets its guards as any other does.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from types import CodeType
from typing import Any

from lowtide.contract.options import Options, budget_bytes
from lowtide.contract.quantities import format_bytes
from lowtide.torch.footprint import Allowance, Usage
from lowtide.torch.operators import concrete
from lowtide.torch.plan import Plan
from lowtide.torch.planner import Planned
from lowtide.torch.private import dynamo_config, guard, remove_from_cache
from lowtide.torch.step.advice import report_graph, report_step, warn
from lowtide.torch.step.origin import Origin
from lowtide.torch.step.parts import Part, Step
from lowtide.torch.step.tape import Tape

Search = Callable[[Options, Allowance | None], Planned]
"""Plans one graph."""

# Of the memory that earlier graphs leave, what a cautious plan may take, and may hold.
_CAUTIOUS_PEAK_SHARE = 1 / 2
_CAUTIOUS_HELD_SHARE = 1 / 64
_NEGLIGIBLE_OVERHEAD = 0.01

_TIME_LIMITS_A_STEP = 2
# A graph with this many of Dynamo's nodes gets half of the time that is left, a smaller one less.
_LARGE_GRAPH_NODES = 200
_LEAST_SECONDS = 0.05

# Of the recompiles that Dynamo allows, those that growing sizes may cause.
_RECOMPILES_SHARE = 1 / 4


@dataclass(eq=False, kw_only=True)
class Graph(Part):
    origin: Origin
    plan: Plan
    """As if the graph were the whole step."""
    allowance: Allowance | None
    """None if it was planned under the user's own options."""
    codes: list[CodeType] = field(default_factory=list)
    """The function that it was compiled for, once for each time."""
    is_reported: bool = False
    has_grown: bool = False
    """Since its last step, it was compiled for larger sizes."""
    is_stale: bool = False
    """It waits to be planned again."""
    steps: list[Step] = field(default_factory=list)
    """The first step that it ran in, and each later one that took more memory."""
    worst_bytes: int = 0


class Ledger:
    def __init__(self, options: Options) -> None:
        self.plans: list[Plan] = []
        self._graphs: dict[str, Graph] = {}
        self.tape = Tape(self._settle)
        self._options = options
        self._fixed_budget_bytes = budget_bytes(options, baseline_bytes=0) or None
        self._searched_seconds = 0.0

    def plan(self, origin: Origin, search: Search) -> Planned:
        """Plans a graph for the first time or again."""
        known, node_count = self._graphs.get(origin.key), origin.node_count
        is_alone = origin.is_whole and not self.tape.parts
        allowance = self._allowance(known) if known else None if is_alone else self._cautious()
        planned = self._search(search, allowance, None if is_alone else node_count)
        if allowance and (relaxed := _relaxed(allowance, planned.usage, known)):
            planned = min(planned, self._search(search, relaxed, node_count), key=_burden_bytes)
        graph = known or Graph(planned.usage, origin=origin, plan=planned.plan, allowance=allowance)
        if known is None and is_alone:
            report_graph(planned.plan, planned.usage)
            graph.is_reported = True
        elif graph.is_stale or _burden_bytes(planned) > _burden_bytes(graph):
            # Unless it was stale, its earlier compilation may still run, and the worse one counts.
            graph.usage, graph.plan, graph.allowance = planned.usage, planned.plan, allowance
            graph.has_grown, graph.is_stale, graph.is_reported = not graph.is_stale, False, False
        self._graphs[origin.key] = graph
        graph.codes.append(origin.code)
        # Past its limit, Dynamo would run the function uncompiled.
        if len(graph.codes) <= _RECOMPILES_SHARE * dynamo_config.recompile_limit:
            self._guard_sizes(origin, planned, allowance)
        self._publish()
        return planned

    def recorded(self, origin: Origin, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """`compiled`, such that its runs count for the step. Without a plan, it is unchanged."""
        graph = self._graphs.get(origin.key)
        return partial(self.tape.run, graph, compiled) if graph else compiled

    def _search(self, search: Search, allowance: Allowance | None, nodes: int | None) -> Planned:
        """With `nodes`, the graph is of that size, and shares the step's time with others."""
        options, started = self._options, monotonic()
        if nodes is not None and options.iterations is None:
            left_seconds = _TIME_LIMITS_A_STEP * options.time_limit - self._searched_seconds
            seconds = left_seconds * min(1, nodes / _LARGE_GRAPH_NODES) / 2
            options = options.model_copy(update={"time_limit": max(seconds, _LEAST_SECONDS)})
        planned = search(options, allowance)
        self._searched_seconds += monotonic() - started
        return planned

    def _cautious(self) -> Allowance | None:
        """None without a budget in bytes. A share is then each graph's, until the step is known."""
        if not (budget := self._fixed_budget_bytes):
            return None
        # DistributedDataParallel's graphs are all compiled before the first one runs.
        compiled = (graph for graph in self._graphs.values() if not graph.has_run)
        earlier = (*self.tape.parts, *compiled)
        room_bytes = max(0, budget - sum(part.usage.planned.held_bytes for part in earlier))
        peak_bytes = max(1, int(_CAUTIOUS_PEAK_SHARE * room_bytes))
        return Allowance(peak_bytes, int(_CAUTIOUS_HELD_SHARE * room_bytes))

    def _allowance(self, graph: Graph) -> Allowance | None:
        if not graph.is_stale:
            return graph.allowance
        waiting = [each for each in self._graphs.values() if each.is_stale]
        budgets = (budget_bytes(self._options, step.baseline_bytes) or 0 for step in graph.steps)
        found = [
            step.allowance(graph, budget, waiting)
            for step, budget in zip(graph.steps, budgets, strict=True)
        ]
        held = (each.held_bytes for each in found if each.held_bytes is not None)
        return Allowance(min(each.peak_bytes for each in found), min(held, default=None))

    def _guard_sizes(self, origin: Origin, planned: Planned, allowance: Allowance | None) -> None:
        """Has Dynamo compile again for dynamic sizes at which the plan may miss a budget in bytes.

        Memory is taken to grow at most with the square of each size, as attention's does.
        """
        if not (origin.dynamic_sizes and self._fixed_budget_bytes and planned.plan.budget_met):
            return
        limits, used = allowance or Allowance(self._fixed_budget_bytes), planned.usage.planned
        headroom = limits.peak_bytes / max(1, used.peak_bytes)
        if limits.held_bytes is not None:
            headroom = min(headroom, limits.held_bytes / max(1, used.held_bytes))
        growth = max(1, headroom) ** (1 / (2 * len(origin.dynamic_sizes)))
        for size in origin.dynamic_sizes:
            guard(size <= int(growth * concrete(size)))

    def _settle(self, step: Step) -> None:
        """Called when a backward pass has ended. Most steps are like an earlier one."""
        self._searched_seconds = 0.0
        graphs = [part for part in dict.fromkeys(step.graphs) if isinstance(part, Graph)]
        if not graphs:
            self._warn_of_no_graph(step.peak_bytes)
            return
        is_cautious = any(graph.allowance and not graph.steps for graph in graphs)
        has_grown = self._remember(step, graphs) or any(graph.has_grown for graph in graphs)
        is_news = has_grown and not _is_as_planned(graphs[0], step)
        if not is_news and all(graph.is_reported for graph in graphs):
            return
        plan = self._within(step, graphs[0])
        is_slow = any(_may_be_quicker(graph.plan) for graph in graphs)
        replans = is_news and (plan.budget_met is False or (is_cautious and is_slow))
        for graph in graphs:
            graph.is_reported, graph.has_grown = True, False
            graph.is_stale |= replans
            for code in graph.codes if replans else ():
                remove_from_cache(code)
        report_step(plan, step, replans=replans)

    def _remember(self, step: Step, graphs: list[Graph]) -> bool:
        """Whether the step was the first for one of its graphs, or the largest so far."""
        peak_bytes = step.peak_bytes
        outgrown = [graph for graph in graphs if not graph.steps or peak_bytes > graph.worst_bytes]
        for graph in outgrown:
            graph.steps.append(step)
        if outgrown:
            # Dynamo may abandon a compilation after some of its graphs were planned.
            self._graphs = {key: graph for key, graph in self._graphs.items() if graph.has_run}
            self._publish()
        return bool(outgrown)

    def _warn_of_no_graph(self, peak_bytes: int) -> None:
        budget = budget_bytes(self._options, peak_bytes)
        if budget is not None and budget < peak_bytes:
            warn(
                f"The budget of {format_bytes(budget)} is not met, because no part of the step "
                "could be planned. Compile with fullgraph=True to see what Dynamo can't trace."
            )

    def _publish(self) -> None:
        self.plans.clear()
        for graph in self._graphs.values():
            worst = max(graph.steps, key=lambda step: step.peak_bytes, default=None)
            self.plans.append(plan := self._within(worst, graph))
            graph.worst_bytes = plan.peak_bytes

    def _within(self, step: Step | None, graph: Graph) -> Plan:
        """The graph's plan with the step's figures, or with no verdict if those are yet unknown."""
        if _is_as_planned(graph, step) if step else graph.is_reported:
            return graph.plan
        baseline_bytes = step.baseline_bytes if step else graph.usage.baseline.peak_bytes
        peak_bytes = step.peak_bytes if step else graph.usage.planned.peak_bytes
        budget = budget_bytes(self._options, baseline_bytes)
        return replace(
            graph.plan,
            baseline_bytes=baseline_bytes,
            checkpointed_bytes=None,
            peak_bytes=peak_bytes,
            budget_bytes=budget,
            budget_met=peak_bytes <= budget if step and budget is not None else None,
        )


def _is_as_planned(graph: Graph, step: Step) -> bool:
    """The graph was planned as a whole step, and is one."""
    is_alone = step.graphs == [graph] and step.peak_bytes == graph.usage.planned.peak_bytes
    return is_alone and graph.allowance is None


def _may_be_quicker(plan: Plan) -> bool:
    """The overhead leaves out the time of the model's own checkpoints."""
    return plan.overhead > _NEGLIGIBLE_OVERHEAD or plan.checkpointed_bytes is not None


def _relaxed(asked: Allowance, usage: Usage, graph: Graph | None) -> Allowance | None:
    """What to ask for next, if the peak was out of reach and the plan holds more than it must.

    The solver then exceeds both limits alike, though the rest of the step pays for what is held. A
    graph that runs several times can make up for its peak by holding less.
    """
    excess_bytes = usage.planned.peak_bytes - asked.peak_bytes
    if asked.held_bytes is None or excess_bytes <= 0:
        return None
    runs = max(step.graphs.count(graph) for step in graph.steps) if graph and graph.steps else 1
    held_bytes = asked.held_bytes - (excess_bytes // (runs - 1) if runs > 1 else 0)
    if usage.planned.held_bytes <= max(held_bytes, usage.least_held_bytes):
        return None
    return Allowance(usage.planned.peak_bytes, held_bytes)


def _burden_bytes(each: Planned | Graph) -> int:
    return each.usage.planned.peak_bytes + each.usage.planned.held_bytes
