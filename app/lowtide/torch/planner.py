"""Meets one budget by chunking and recomputation together.

Each size policy gives a variant of the joint graph, and the graph as it was traced is one too. All
are screened with the solver's first schedules, under one measure. The best then gets the time that
is left. Each variant also competes under the model's own checkpoints, if it has any.
"""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from torch import fx

from lowtide.contract.options import Options, allowed_overhead, budget_bytes
from lowtide.contract.quantities import format_bytes
from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph
from lowtide.graph.formats.cost_json import read_cost_graph
from lowtide.graph.lifetimes import Schedule, buffers_of, floor, listed
from lowtide.solvers.effort import NEVER, Deadline
from lowtide.solvers.tiling import SizePolicy
from lowtide.torch.canonical import canonicalized
from lowtide.torch.checkpoints import schedule_as_written
from lowtide.torch.chunk.planner import ChunkPlanner
from lowtide.torch.chunk.rewrite import with_loops
from lowtide.torch.chunk.scope import Scope
from lowtide.torch.footprint import Allowance, Footprint, Usage, constrained, footprint, usage
from lowtide.torch.fusion import Fusion, fuse, no_fusion
from lowtide.torch.joint import Joint, read_joint
from lowtide.torch.lowering import Document, lower
from lowtide.torch.operators import traced
from lowtide.torch.snapshots import Snapshots, plan_snapshots
from lowtide.torch.solver import Server, load_solvers, solve

_SOLVING_SHARE = 0.4
_SCREENING_SECONDS = 1.0
_LEAST_SHARE = 0.1
"""Of the time limit, what the best variant gets however long the screening took."""

_TRIP_SHARE = 1 / 3
"""Of the peak that is aimed at, what a loop's trip gets at first."""
_TRIP_SCALES = (3 / 2, 1 / 2)
_REFINED_POLICIES = 2
_LEAST_GAIN = 0.02
"""Trips stop shrinking when that lowers the peak by less."""
_CONCEDED_SHARES = (0, 1 / 4, 1 / 2)
"""Of the gain in the peak, what is given up in turn in order to hold less between the passes."""

_BARRIER_OVERHEAD = 0.05


@dataclass(frozen=True)
class Plan:
    """What was planned for one compiled graph. Parameters and inputs are not counted.

    The bytes and the verdict are the whole step's, once a backward pass has shown its graphs.
    """

    baseline_bytes: int
    """The predicted peak of a training step with nothing chunked or recomputed."""
    peak_bytes: int
    overhead: float
    """The predicted time that loops and reruns add, as a share of the step's as it was written.

    It is negative if the plan reruns less than the model's own checkpoints do.
    """
    budget_bytes: int | None
    budget_met: bool | None
    schedule: tuple[str, ...] = field(repr=False)
    """Empty if Inductor's own partition is used."""
    checkpointed_bytes: int | None = None
    """The predicted peak under the model's own checkpoints, if it has any and is one graph."""

    @property
    def verdict(self) -> str:
        if self.budget_bytes is None:
            return ""
        words = {True: "met", False: "not met", None: "judged after the first backward pass"}
        return f"The budget of {format_bytes(self.budget_bytes)} is {words[self.budget_met]}."

    def __str__(self) -> str:
        before = format_bytes(self.checkpointed_bytes or self.baseline_bytes)
        if self.checkpointed_bytes:
            before += " with the model's own checkpoints"
        return (
            f"Planned a peak of {format_bytes(self.peak_bytes)} in place of {before}, for "
            f"{abs(self.overhead):.1%} {'less' if self.overhead < 0 else 'more'} time. "
            f"{self.verdict}"
        ).rstrip()


@dataclass(frozen=True)
class Planned:
    joint: Joint
    snapshots: Snapshots
    plan: Plan
    usage: Usage


@dataclass(frozen=True)
class Rival:
    """What is predicted of a partition that the compiler would make by itself."""

    footprint: Footprint
    seconds: float


@dataclass(frozen=True)
class Compiler:
    """What the planner knows of the compiler that will run its plan."""

    fusion_of: Callable[[Joint], Fusion] = no_fusion
    rival: Rival | None = None


EAGER = Compiler()

Planner = Callable[[fx.GraphModule, int, Compiler], Planned | None]
"""Takes a joint graph and its number of results. None if nothing in it can be moved."""


@dataclass(frozen=True)
class _Variant:
    joint: Joint
    snapshots: Snapshots
    document: Document
    graph: CostGraph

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
        document = constrained(lower(joint, snapshots), allowance)
        return cls(joint, snapshots, document, read_cost_graph(json.dumps(document))[0])

    @cached_property
    def as_listed(self) -> "_Candidate":
        return _Candidate(self, listed(self.graph))

    @cached_property
    def as_written(self) -> "_Candidate":
        schedule = schedule_as_written(self.joint, self.graph)
        return self.as_listed if schedule == self.as_listed.schedule else _Candidate(self, schedule)


@dataclass(frozen=True)
class _Candidate:
    variant: _Variant
    schedule: Schedule

    @cached_property
    def peak_bytes(self) -> int:
        return peak_bytes(buffers_of(self.variant.graph, self.schedule))

    @cached_property
    def held_bytes(self) -> int:
        return footprint(self.variant.document, self.schedule).held_bytes

    @cached_property
    def seconds(self) -> float:
        runs = Counter(self.schedule)
        return math.fsum(runs[node.name] * node.cost for node in self.variant.graph.nodes)


def best_plan(
    module: fx.GraphModule,
    result_count: int,
    options: Options,
    server: Server | None,
    allowance: Allowance | None = None,
    compiler: Compiler = EAGER,
) -> Planned:
    """Raises `Unschedulable`, with the module as it was, if nothing in it can be moved.

    An `allowance` is the graph's part of the step's budget, and takes the place of that.
    """
    if allowance:
        options = options.model_copy(update={"budget": allowance.peak_bytes})
    search = _Search(module, result_count, options, server, allowance, compiler)
    best, baseline, reference = search.best(), search.baseline, search.reference
    plan = Plan(
        baseline_bytes=baseline.peak_bytes,
        peak_bytes=best.peak_bytes,
        overhead=best.seconds / reference.seconds - 1 if reference.seconds else 0.0,
        budget_bytes=search.budget_bytes,
        budget_met=None if search.budget_bytes is None else best.peak_bytes <= search.budget_bytes,
        schedule=best.schedule,
        checkpointed_bytes=None if reference is baseline else reference.peak_bytes,
    )
    used = usage(best.variant.document, best.schedule, baseline.variant.document)
    if (rival := compiler.rival) and search.is_beaten_by(rival, used.planned):
        peak = rival.footprint.peak_bytes
        plan = replace(
            plan,
            peak_bytes=peak,
            overhead=rival.seconds / reference.seconds - 1 if reference.seconds else 0.0,
            budget_met=None if plan.budget_bytes is None else peak <= plan.budget_bytes,
            schedule=(),
        )
        used = replace(used, planned=rival.footprint)
    return Planned(best.variant.joint, best.variant.snapshots, plan, used)


class _Search:
    def __init__(
        self,
        module: fx.GraphModule,
        result_count: int,
        options: Options,
        server: Server | None,
        allowance: Allowance | None,
        compiler: Compiler,
    ) -> None:
        self._result_count, self._options, self._server = result_count, options, server
        self._allowance = allowance
        read_joint(module, result_count)
        self._module, self._compiler = canonicalized(module), compiler
        self._plain = _Variant.of(self._module, result_count, allowance, compiler)
        self.baseline, self.reference = self._plain.as_listed, self._plain.as_written
        self.budget_bytes = budget_bytes(options, self.baseline.peak_bytes)
        self._most_seconds = (1 + allowed_overhead(options)) * self.reference.seconds
        self._candidates = [self.baseline, self.reference]
        self._most_held_bytes: int | None = None
        self._screened: dict[object, _Candidate | None] = {}

    def best(self) -> _Candidate:
        if self._fits(self.baseline):
            return self.baseline
        load_solvers(self._server)
        # Work that is counted is not cut short by the clock.
        seconds = math.inf if self._options.iterations else self._options.time_limit
        deadline = NEVER.within(seconds)
        if "chunk" not in self._options.disabled:
            self._screen_policies(deadline)
        if self._screened:
            self._screen(self._plain)
        share = min(max(deadline.seconds_left / self._options.time_limit, _LEAST_SHARE), 1)
        self._solve(self._leader.variant, time_limit=share * self._options.time_limit)
        ends_in_a_loss = not any(traced(each).dim() for each in self._plain.joint.tangents)
        if self.budget_bytes is None and self.reference is not self.baseline and not ends_in_a_loss:
            self._hold_at_most(self.reference.held_bytes)
        return self._leader

    def is_beaten_by(self, rival: Rival, planned: Footprint) -> bool:
        """The compiler's own partition runs without barriers, so it wins a near tie in time."""
        limit = self._allowance.held_bytes if self._allowance else self._most_held_bytes
        if limit is not None and rival.footprint.held_bytes > max(limit, planned.held_bytes):
            return False

        def rank(footprint: Footprint, seconds: float) -> tuple[bool, int, float]:
            peak_bytes = max(footprint.peak_bytes, self.budget_bytes or 0)
            return seconds > self._most_seconds, peak_bytes, seconds

        own_seconds = rival.seconds / (1 + _BARRIER_OVERHEAD)
        return rank(rival.footprint, own_seconds) <= rank(planned, self._leader.seconds)

    def _hold_at_most(self, held_bytes: int) -> None:
        """Rules out the plans that hold more between the passes, and looks for others.

        The rest of the step runs there. A graph of one checkpointed block peaks no lower for its
        checkpoint, which pays only when the blocks after it run.
        """
        lowest, self._most_held_bytes = self._leader, held_bytes
        seconds = min(_SCREENING_SECONDS, self._options.time_limit)
        for share in _CONCEDED_SHARES:
            aim_bytes = lowest.peak_bytes + share * (self.reference.peak_bytes - lowest.peak_bytes)
            if self._leader.peak_bytes > aim_bytes:
                allowance = Allowance(int(aim_bytes), held_bytes)
                document = constrained(lowest.variant.document, allowance)
                self._solve(replace(lowest.variant, document=document), "order", time_limit=seconds)

    @property
    def _leader(self) -> _Candidate:
        limit = self._most_held_bytes
        allowed = (each for each in self._candidates if limit is None or each.held_bytes <= limit)
        return min(allowed, key=self._rank)

    def _rank(self, candidate: _Candidate) -> tuple[bool, int, float]:
        is_slow = candidate.seconds > self._most_seconds
        return is_slow, max(candidate.peak_bytes, self.budget_bytes or 0), candidate.seconds

    def _fits(self, candidate: _Candidate) -> bool:
        return self._rank(candidate)[:2] == (False, self.budget_bytes)

    def _screen_policies(self, deadline: Deadline) -> None:
        """Each size of tensor to keep, and then shorter and longer trips for the best of those."""
        joint = read_joint(self._module, self._result_count)
        planner = ChunkPlanner(Scope(joint, plan_snapshots(joint), self._compiler.fusion_of(joint)))
        graph = self._plain.graph
        kept_bytes = sum(graph.values[name].size_bytes for name in graph.outputs)
        found: dict[SizePolicy, _Candidate] = {}
        for keep_bytes in planner.keep_sizes:
            aim_bytes = max(self.budget_bytes or 0, kept_bytes, keep_bytes)
            policy = SizePolicy(keep_bytes, int(_TRIP_SHARE * aim_bytes))
            if found and self._is_late(deadline):
                break
            if candidate := self._screen_policy(planner, policy):
                found[policy] = candidate
        for policy in sorted(found, key=lambda each: self._rank(found[each]))[:_REFINED_POLICIES]:
            self._refine(planner, policy, found[policy], deadline)

    def _refine(
        self, planner: ChunkPlanner, policy: SizePolicy, best: _Candidate, deadline: Deadline
    ) -> None:
        for scale in _TRIP_SCALES:
            scaled = policy
            while 1 < scaled.chunk_bytes < self.reference.peak_bytes and not self._is_late(
                deadline
            ):
                scaled = replace(scaled, chunk_bytes=int(scale * scaled.chunk_bytes))
                candidate = self._screen_policy(planner, scaled)
                if candidate and self._gains(candidate, best):
                    policy, best = scaled, candidate
                elif candidate is not best:
                    break

    def _is_late(self, deadline: Deadline) -> bool:
        """Screening leaves time for the solver, unless a budget is yet to be met."""
        is_short = self.budget_bytes is not None and not self._fits(self._leader)
        return deadline.seconds_left <= (
            0 if is_short else _SOLVING_SHARE * self._options.time_limit
        )

    def _gains(self, new: _Candidate, old: _Candidate) -> bool:
        if old.seconds > self._most_seconds:
            return new.seconds < old.seconds
        is_lower = new.peak_bytes < (1 - _LEAST_GAIN) * old.peak_bytes
        return self._rank(new) < self._rank(old) and (is_lower or self._fits(new))

    def _screen_policy(self, planner: ChunkPlanner, policy: SizePolicy) -> _Candidate | None:
        """Policies that lead to the same loops share one candidate."""
        tilings = planner.tilings(policy)
        key = tuple((*it.cost.stage.nodes, it.cost.rows, it.step) for it in tilings)
        if tilings and key not in self._screened:
            looped = with_loops(planner.scope, tilings)
            variant = _Variant.of(looped, self._result_count, self._allowance, self._compiler)
            self._screened[key] = self._screen(variant)
        return self._screened.get(key)

    def _screen(self, variant: _Variant) -> _Candidate:
        """A variant that can't beat the leader is not solved."""
        found = [unsolved := variant.as_listed, variant.as_written]
        self._candidates += found
        least_bytes = max(floor(variant.graph)[0], self.budget_bytes or 0)
        bound = unsolved.seconds > self._most_seconds, least_bytes, unsolved.seconds
        if bound < self._rank(self._leader):
            # Without `order`, the solver stops at its first schedules.
            found.append(self._solve(variant, "order", time_limit=_SCREENING_SECONDS))
        return min(found, key=self._rank)

    def _solve(self, variant: _Variant, *disabled: str, time_limit: float) -> _Candidate:
        options, limit = self._options, self._most_seconds / (variant.as_listed.seconds or 1) - 1
        changes = {
            "budget": self.budget_bytes,
            "max_overhead": f"{100 * max(limit, 0):.6f}%" if math.isfinite(limit) else None,
            "time_limit": time_limit,
            "enable": tuple(name for name in options.enable if name not in (*disabled, "chunk")),
            "disable": tuple(dict.fromkeys((*options.disable, *disabled))),
        }
        schedule = solve(variant.document, options.model_copy(update=changes), self._server)
        self._candidates.append(candidate := _Candidate(variant, schedule))
        return candidate
