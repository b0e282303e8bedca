"""Meets one budget by chunking and recomputation together.

Each size policy gives a variant of the joint graph, and the graph as it was traced is one too. All
are screened with the solver's first schedules, under one measure. The best then gets the time that
is left. Each variant also competes under the model's own checkpoints, if it has any.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from torch import fx

from lowtide.contract.options import Options, allowed_overhead, budget_bytes
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import floor
from lowtide.solvers.effort import NEVER
from lowtide.solvers.tiling import SizePolicy
from lowtide.torch.candidates import EAGER, Candidate, Compiler, Goal, Rival, Variant
from lowtide.torch.canonical import canonicalized
from lowtide.torch.chunk.planner import ChunkPlanner
from lowtide.torch.chunk.rewrite import with_loops
from lowtide.torch.chunk.scope import Scope
from lowtide.torch.footprint import Allowance, Usage, constrained, usage
from lowtide.torch.joint import Joint, read_joint
from lowtide.torch.operators import traced
from lowtide.torch.plan import Plan
from lowtide.torch.snapshots import Snapshots, plan_snapshots
from lowtide.torch.solver import Server, load_solvers, solve

_SOLVING_SHARE = 0.4
"""Of the time limit, what screening leaves to the best variant once the budget is met."""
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
class Planned:
    joint: Joint
    snapshots: Snapshots
    plan: Plan
    usage: Usage


Planner = Callable[[fx.GraphModule, int, Compiler], Planned | None]
"""Takes a joint graph and its number of results. None if nothing in it can be moved."""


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
    read_joint(module, result_count)
    search = _Search(canonicalized(module), result_count, options, server, allowance, compiler)
    best, baseline, reference = search.best(), search.baseline, search.reference
    rival = compiler.rival
    if not (rival and search.is_beaten_by(rival) and search.is_beaten_by(rival := rival.checked())):
        rival = None
    winner, budget = rival or best, search.goal.budget_bytes
    peak_bytes = rival.footprint.peak_bytes if rival else best.peak_bytes
    plan = Plan(
        baseline_bytes=baseline.peak_bytes,
        peak_bytes=peak_bytes,
        overhead=winner.seconds / reference.seconds - 1 if reference.seconds else 0.0,
        budget_bytes=budget,
        budget_met=None if budget is None else peak_bytes <= budget,
        schedule=() if rival else best.schedule,
        checkpointed_bytes=None if reference is baseline else reference.peak_bytes,
    )
    used = usage(best.variant.graph, winner.footprint, baseline.footprint)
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
        self._module, self._result_count, self._compiler = module, result_count, compiler
        self._options, self._server, self._allowance = options, server, allowance
        self._variant_of = partial(
            Variant.of, result_count=result_count, allowance=allowance, compiler=compiler
        )
        self._plain = self._variant_of(module)
        self.baseline, self.reference = self._plain.as_listed, self._plain.as_written
        most_seconds = (1 + allowed_overhead(options)) * self.reference.seconds
        self.goal = Goal(budget_bytes(options, self.baseline.peak_bytes), most_seconds)
        self._candidates = [self.baseline, self.reference]
        self._screened: dict[object, Candidate] = {}
        self._most_held_bytes: int | None = None
        self._deadline = NEVER

    def best(self) -> Candidate:
        if self.goal.is_met_by(self.baseline):
            return self.baseline
        load_solvers(self._server)
        limit_seconds = self._options.time_limit
        if not self._options.iterations:  # Work that is counted is not cut short by the clock.
            self._deadline = NEVER.within(limit_seconds)
        if "chunk" not in self._options.disabled:
            self._screen_policies()
        if self._screened:
            self._screen(self._plain)
        seconds = min(max(self._deadline.seconds_left, _LEAST_SHARE * limit_seconds), limit_seconds)
        self._solve(self._leader.variant, self._leader.variant.posed, seconds)
        ends_in_a_loss = not any(traced(each).dim() for each in self._plain.joint.tangents)
        has_checkpoints = self.reference is not self.baseline
        if has_checkpoints and self.goal.budget_bytes is None and not ends_in_a_loss:
            self._hold_at_most(self.reference.footprint.held_bytes)
        return self._leader

    def is_beaten_by(self, rival: Rival) -> bool:
        """The compiler's own partition runs without barriers, so it wins a near tie in time."""
        own, leader = rival.footprint, self._leader
        limit = self._allowance.held_bytes if self._allowance else self._most_held_bytes
        if limit is not None and own.held_bytes > max(limit, leader.footprint.held_bytes):
            return False
        rank = self.goal.rank(own.peak_bytes, rival.seconds / (1 + _BARRIER_OVERHEAD))
        return rank <= self.goal.rank(leader.footprint.peak_bytes, leader.seconds)

    @property
    def _leader(self) -> Candidate:
        limit = math.inf if self._most_held_bytes is None else self._most_held_bytes
        allowed = (each for each in self._candidates if each.footprint.held_bytes <= limit)
        return min(allowed, key=self.goal.rank_of)

    @property
    def _is_late(self) -> bool:
        is_short = self.goal.budget_bytes is not None and not self.goal.is_met_by(self._leader)
        reserved_seconds = 0 if is_short else _SOLVING_SHARE * self._options.time_limit
        return self._deadline.seconds_left <= reserved_seconds

    @cached_property
    def _chunker(self) -> ChunkPlanner:
        joint = read_joint(self._module, self._result_count)
        return ChunkPlanner(Scope(joint, plan_snapshots(joint), self._compiler.fusion_of(joint)))

    def _screen_policies(self) -> None:
        """Each size of tensor to keep, and then shorter and longer trips for the best of those."""
        graph = self._plain.graph
        kept_bytes = sum(graph.values[name].size_bytes for name in graph.outputs)
        found: dict[SizePolicy, Candidate] = {}
        for keep_bytes in self._chunker.keep_sizes:
            if found and self._is_late:
                break
            aim_bytes = max(self.goal.budget_bytes or 0, kept_bytes, keep_bytes)
            policy = SizePolicy(keep_bytes, int(_TRIP_SHARE * aim_bytes))
            if candidate := self._screen_policy(policy):
                found[policy] = candidate
        ranked = sorted(found.items(), key=lambda item: self.goal.rank_of(item[1]))
        for policy, candidate in ranked[:_REFINED_POLICIES]:
            self._refine(policy, candidate)

    def _refine(self, policy: SizePolicy, best: Candidate) -> None:
        for scale in _TRIP_SCALES:
            scaled = policy
            while 1 < scaled.chunk_bytes < self.baseline.peak_bytes and not self._is_late:
                scaled = replace(scaled, chunk_bytes=int(scale * scaled.chunk_bytes))
                candidate = self._screen_policy(scaled)
                if candidate and self._gains(candidate, best):
                    policy, best = scaled, candidate
                elif candidate is not best:
                    break

    def _gains(self, new: Candidate, old: Candidate) -> bool:
        goal = self.goal
        if old.seconds > goal.most_seconds:
            return new.seconds < old.seconds
        is_lower = new.peak_bytes < (1 - _LEAST_GAIN) * old.peak_bytes
        return goal.rank_of(new) < goal.rank_of(old) and (is_lower or goal.is_met_by(new))

    def _screen_policy(self, policy: SizePolicy) -> Candidate | None:
        """Policies that lead to the same loops share one candidate."""
        tilings = self._chunker.tilings(policy)
        key = tuple((*it.cost.stage.nodes, it.cost.rows, it.step) for it in tilings)
        if tilings and key not in self._screened:
            looped = with_loops(self._chunker.scope, tilings)
            self._screened[key] = self._screen(self._variant_of(looped))
        return self._screened.get(key)

    def _screen(self, variant: Variant) -> Candidate:
        """A variant that can't beat the leader is not solved."""
        found = [variant.as_listed, variant.as_written]
        self._candidates += found
        bound = self.goal.rank(floor(variant.posed)[0], variant.as_listed.seconds)
        if bound < self.goal.rank_of(self._leader):
            found.append(self._first_schedule(variant, variant.posed))
        return min(found, key=self.goal.rank_of)

    def _hold_at_most(self, held_bytes: int) -> None:
        """Rules out the plans that hold more between the passes, and looks for others.

        The rest of the step runs there. A graph of one checkpointed block peaks no lower for its
        checkpoint, which pays only when the blocks after it run.
        """
        lowest, self._most_held_bytes = self._leader, held_bytes
        for share in _CONCEDED_SHARES:
            aim_bytes = lowest.peak_bytes + share * (self.reference.peak_bytes - lowest.peak_bytes)
            if self._leader.peak_bytes > aim_bytes:
                posed = constrained(lowest.variant.graph, Allowance(int(aim_bytes), held_bytes))
                self._first_schedule(lowest.variant, posed)

    def _first_schedule(self, variant: Variant, posed: CostGraph) -> Candidate:
        """Without `order`, the solver stops at the schedules that it would start from."""
        return self._solve(variant, posed, _SCREENING_SECONDS, "order")

    def _solve(
        self, variant: Variant, posed: CostGraph, seconds: float, *disabled: str
    ) -> Candidate:
        options = self._options
        overhead = max(self.goal.most_seconds / (variant.as_listed.seconds or 1) - 1, 0)
        changes = {
            "budget": self.goal.budget_bytes,
            "max_overhead": f"{overhead:.6%}" if math.isfinite(overhead) else None,
            "time_limit": seconds,
            "enable": tuple(name for name in options.enable if name not in (*disabled, "chunk")),
            "disable": tuple(dict.fromkeys((*options.disable, *disabled))),
        }
        schedule = solve(posed, options.model_copy(update=changes), self._server)
        self._candidates.append(candidate := Candidate(variant, schedule))
        return candidate
