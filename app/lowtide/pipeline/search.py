"""The one search, for every target and every kind of input.

Each of a target's rounds extends the best candidate so far with its passes' proposals, and
`autotune` picks among them by the target's estimates. Only the winner of the last round is written
and run, by the caller's `confirm`. If that finds it wrong, or worse than was estimated, the search
learns from that and picks again. Proposals and estimates are kept, so that is cheap.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Generic, Protocol, TypeVar

from lowtide.contract.errors import BadInput
from lowtide.contract.passes import PASSES
from lowtide.contract.quantities import format_bytes
from lowtide.contract.wording import counted
from lowtide.files.staging import filled_the_disk
from lowtide.passes.base import Constraints, Inapplicable, Pass, ProgramT
from lowtide.pipeline.autotune import Variants, autotune, ladder
from lowtide.pipeline.candidate import Candidate, PassFailed, Step, blaming
from lowtide.pipeline.job import Job
from lowtide.runtime.ort.failures import Rejected, RunFailed, TooLarge
from lowtide.targets.base import Goal, Metrics, Round, Target, is_higher

_MOST_STRIKES = 2
"""So many of a pass's proposals may fail, and then the pass is left out."""

_MOST_RUNNERS_UP = 2
_SURPRISE = 1.25
"""Times the estimate. A winner that needs more memory than that may have been the wrong pick."""

_LEAST_AIM = 0.25
"""Of the allowed overhead."""
_RETREAT = 3
"""Times the memory of a winner that was far slower than estimated."""

_NO_GAIN = "It saved no memory within the overhead allowed."


class Confirmed(Protocol):
    @property
    def metrics(self) -> Metrics:
        """The real figures, which the estimates stood in for."""


ConfirmedT = TypeVar("ConfirmedT", bound=Confirmed)


class Search(Generic[ProgramT]):
    def __init__(
        self,
        job: Job,
        target: Target[ProgramT],
        goal: Goal,
        start: ProgramT,
        *,
        may_fail: bool = False,
    ) -> None:
        """Unless it `may_fail`, a start that is worse than the baseline wins all the same."""
        self._may_fail = may_fail
        self.job, self.target, self.goal, self.start = job, target, goal, start
        self.disabled = {each.name: each.reason for each in job.compiled.disabled}
        self.reasons: dict[str, str] = {}
        """Why a pass that is not disabled has no step in the winner."""
        self.is_disturbed = False
        """A pass or a candidate failed, so another search may do better than this one."""
        self.forecasts: tuple[Sequence[Candidate[ProgramT]], Variants] = (), lambda _: ()
        """The proposals that came with a forecast, for advice on what else there is."""
        self._root, self._aim = Candidate(start), target.aim(goal)
        self._proposals: dict[tuple[Candidate[ProgramT], object], list[Candidate[ProgramT]]] = {}
        self._estimates: dict[Candidate[ProgramT], Metrics] = {}
        self._surprises: dict[object, Metrics] = {}
        """By a program's code, so that no other plan of a model that was measured seems better."""
        self._overheads: dict[Candidate[ProgramT], float] = {}
        self._struck: list[Step] = []
        self._least_forecast_bytes = 0
        self._noise_bytes = target.noise_bytes(target.baseline.memory_bytes)

    @property
    def is_hurried(self) -> bool:
        return self.job.is_interrupted

    def run(
        self, confirm: Callable[[ProgramT], ConfirmedT]
    ) -> tuple[Candidate[ProgramT], ConfirmedT] | None:
        """The winner, which `confirm` has seen last. None if not even the start will do."""
        good: dict[Candidate[ProgramT], ConfirmedT] = {}
        last = None
        while (candidate := self.best()) not in good:
            last = candidate
            try:
                confirmed = confirm(candidate.program)
            except (BadInput, TooLarge):
                raise
            except Exception as error:
                if self._strike_faulty(candidate, error, confirm):
                    continue
                return None
            if objection := self.objection(candidate, confirmed.metrics):
                if self._strike_poor(candidate, confirmed.metrics, objection):
                    continue
                if self._may_fail:
                    return None
            good[candidate] = confirmed
            if len(good) > _MOST_RUNNERS_UP or not self._is_surprised(candidate, confirmed.metrics):
                break
        winner = min(good, key=lambda each: self.goal.rank(good[each].metrics))
        return winner, good[winner] if winner is last else confirm(winner.program)

    def best(self) -> Candidate[ProgramT]:
        """By the estimates. A pass that fails is dropped, and the rounds are played again."""
        while True:
            try:
                return reduce(self._play, self.target.rounds, self._root)
            except PassFailed as failure:
                self._drop(failure)

    def estimate(self, candidate: Candidate[ProgramT]) -> Metrics:
        if surprise := self._surprises.get(candidate.program.code):
            return surprise
        if candidate not in self._estimates:
            try:
                with blaming(candidate.name):
                    self._estimates[candidate] = self.target.estimate(candidate.program)
            except TooLarge:
                raise
            except RunFailed as failure:
                self._warn(f"Dropped a rewrite that onnxruntime could not load: {failure}")
                self._estimates[candidate] = Metrics(math.inf, math.inf)
        return self._estimates[candidate]

    def latency(self, candidate: Candidate[ProgramT]) -> Metrics:
        with blaming(candidate.name):
            program, target = candidate.program, self.target
            return Metrics(0, target.modelled_overhead(program), target.small_overhead(program))

    def overhead(self, candidate: Candidate[ProgramT]) -> float:
        if candidate not in self._overheads:
            with blaming(candidate.name):
                overhead = self.target.overhead(candidate.program, self._aim.max_overhead)
            self._overheads[candidate] = overhead
            memory = format_bytes(int(self.estimate(candidate).memory_bytes))
            self.job.report(f"Candidate {len(self._overheads)}: {memory}, {overhead:+z.0%} time.")
        return self._overheads[candidate]

    def objection(self, candidate: Candidate[ProgramT], metrics: Metrics) -> str | None:
        """An optional or preparing step must gain. Any other program need only be no worse."""
        own_bytes = self.target.baseline.memory_bytes
        if self.goal.is_too_slow(metrics):
            return "It was slower than max_overhead allows."
        if is_higher(metrics.process_bytes, self.target.baseline.process_bytes):
            return "It raised the memory of the whole process."
        is_gain = metrics.memory_bytes < own_bytes - self._noise_bytes
        if self._chosen(candidate):
            return None if is_gain or self.goal.fits(metrics) else _NO_GAIN
        if _preparations(candidate):
            meets_budget = self.goal.fits(metrics) and not self.goal.fits(self.target.baseline)
            return None if is_gain or meets_budget else _NO_GAIN
        is_worse = metrics.memory_bytes > own_bytes + self._noise_bytes
        is_worse |= self.goal.fits(self.target.baseline) and not self.goal.fits(metrics)
        return "It needed more memory than the reference." if is_worse else None

    def _play(self, best: Candidate[ProgramT], round_: Round[ProgramT]) -> Candidate[ProgramT]:
        passes = [each for each in round_.passes if each.name not in self.disabled]
        if not (round_.is_optional and passes):
            return reduce(self._take_first, passes, best)
        obstacle = self._why_done(best) or round_.unless(best.program)
        for each in passes:
            self.reasons.setdefault(each.name, obstacle or _NO_GAIN)
        if obstacle:
            return best
        goal = self._planned_goal(best)
        first = self._extensions(best, passes[0], goal)
        plain = [each for each in first if not each.forecast]

        def variants(rung: Candidate[ProgramT]) -> list[Candidate[ProgramT]]:
            pool = [best, *plain] if rung is best else [rung]
            for each in passes[1:]:
                pool += [new for old in pool for new in self._extensions(old, each, goal)]
            return pool

        least_bytes = self._least_forecast_bytes
        if forecast := [c for c in first if c.forecast and c.forecast.inner_bytes >= least_bytes]:
            self.forecasts = forecast, variants
        if variants(best) == [best] and not forecast:
            return best
        with self.job.stage("estimate") as stage:
            rungs = [best, *ladder(forecast, self.target)]
            best = autotune(rungs, variants, self, self._aim)
            stage.summary = f"Compared {counted(len(self._estimates), 'candidate')}."
        return best

    def _why_done(self, best: Candidate[ProgramT]) -> str | None:
        if self._aim.budget_bytes is not None:
            is_met = self._aim.fits(self.estimate(best))
            return "The model is already within the budget." if is_met else None
        is_slight = self._chosen(best) and self.estimate(best).memory_bytes < 2 * self._noise_bytes
        return "Too little of the memory is left to be worth it." if is_slight else None

    def _take_first(self, best: Candidate[ProgramT], pass_: Pass[Any, Any]) -> Candidate[ProgramT]:
        best = next(iter(self._extensions(best, pass_, self.goal)), best)
        with self.job.stage(pass_.name):
            _ = best.applied
        return best

    def _planned_goal(self, candidate: Candidate[ProgramT]) -> Goal:
        """What is left of the aim, in a pass's terms: planned bytes, and its own program's cost."""
        if self._aim.budget_bytes is None and not self._chosen(candidate):
            return self._aim
        metrics = self.estimate(candidate)
        goal = self._aim.left_after(max(metrics.overhead, 0))
        share = min(candidate.program.peak_bytes / max(metrics.memory_bytes, 1), 1)
        return replace(goal, budget_bytes=goal.budget_bytes and goal.budget_bytes * share)

    def _extensions(
        self, parent: Candidate[ProgramT], pass_: Pass[Any, Any], goal: Goal
    ) -> list[Candidate[ProgramT]]:
        if (key := (parent, pass_)) not in self._proposals:
            self._proposals[key] = self._propose(parent, pass_, goal)
        return [each for each in self._proposals[key] if each.step not in self._struck]

    def _propose(
        self, parent: Candidate[ProgramT], pass_: Pass[Any, Any], goal: Goal
    ) -> list[Candidate[ProgramT]]:
        job, program = self.job, parent.program
        budget_bytes = None if goal.budget_bytes is None else int(goal.budget_bytes)
        constraints = partial(Constraints, budget_bytes, goal.max_overhead)
        enabled = PASSES.keys() - self.disabled.keys()
        try:
            with job.stage(pass_.name), blaming(pass_.name):
                pass_.warm_up(program)
                with job.searching() as effort:
                    found = list(pass_.propose(program, constraints(effort, job.options, enabled)))
        except Inapplicable as reason:
            self.reasons[pass_.name] = str(reason)
            return []
        return [parent.then(Step(pass_, each.parameters), each.forecast) for each in found]

    def _chosen(self, candidate: Candidate[ProgramT]) -> list[Candidate[ProgramT]]:
        """Those of its steps that were optional."""
        rounds = (each for each in self.target.rounds if each.is_optional)
        optional = {pass_.name for each in rounds for pass_ in each.passes}
        return [each for each in candidate.lineage if each.name in optional]

    def _is_surprised(self, candidate: Candidate[ProgramT], metrics: Metrics) -> bool:
        """If so, the real memory replaces the estimate, less a margin that others must beat."""
        if not (chosen := self._chosen(candidate)) or self.is_hurried or self.goal.fits(metrics):
            return False
        estimate, aim = self.estimate(chosen[-1]), self._aim
        if aim.budget_bytes is not None and aim.fits(estimate):
            budget_bytes = aim.budget_bytes * estimate.memory_bytes / metrics.memory_bytes
            self._aim = replace(aim, budget_bytes=budget_bytes)
        elif metrics.memory_bytes <= _SURPRISE * estimate.memory_bytes + self._noise_bytes:
            return False
        to_beat_bytes = metrics.memory_bytes / math.sqrt(_SURPRISE)
        self._surprises[candidate.program.code] = replace(estimate, memory_bytes=to_beat_bytes)
        return True

    def _strike_poor(self, candidate: Candidate[ProgramT], metrics: Metrics, reason: str) -> bool:
        """The first optional step does the most."""
        chosen = self._chosen(candidate)
        rewrites = [each for each in candidate.lineage if each.is_rewrite]
        if not (culprits := chosen or _preparations(candidate) or rewrites):
            return False
        if chosen and (excess := metrics.overhead - self.goal.max_overhead) > 0:
            self._aim_lower(chosen, excess)
        self._strike(culprits[0], reason)
        return True

    def _aim_lower(self, chosen: Sequence[Candidate[ProgramT]], excess: float) -> None:
        """By the excess. If that leaves too little, the cost model has missed something that
        smaller pieces make worse, so the search gives up on memory instead."""
        wanted, least = self.overhead(chosen[-1]) - excess, _LEAST_AIM * self.goal.max_overhead
        self._aim = replace(self._aim, max_overhead=max(wanted, least))
        if wanted < least and (forecast := chosen[0].forecast):
            self._least_forecast_bytes = _RETREAT * forecast.inner_bytes

    def _strike_faulty(
        self,
        candidate: Candidate[ProgramT],
        error: Exception,
        confirm: Callable[[ProgramT], object],
    ) -> bool:
        """The culprit is the step after the last program that can be confirmed, if any can."""
        is_wrong = isinstance(error, Rejected)
        if not is_wrong and (self.job.strict or filled_the_disk(error)):
            raise error
        for culprit in reversed(candidate.lineage):
            if culprit.parent is None or (is_wrong and not culprit.is_rewrite):
                continue
            try:
                confirm(culprit.parent.program)
            except TooLarge:
                raise
            except Exception:  # The fault is in an earlier step.
                continue
            if is_wrong:
                self._warn(f"Dropped a rewrite by the {culprit.name} pass. {error}")
                self._strike(culprit, "What it made failed verification.")
            else:
                self._drop(PassFailed(culprit.name, error))
            return True
        if not is_wrong:
            raise error
        self._warn(f"Dropped a rewrite. {error}")
        return False

    def _strike(self, culprit: Candidate[ProgramT], reason: str) -> None:
        assert culprit.step is not None
        self._struck.append(culprit.step)
        self.reasons[culprit.name] = reason
        strikes = sum(step.pass_.name == culprit.name for step in self._struck)
        if strikes >= _MOST_STRIKES or self.is_hurried:
            self.disabled[culprit.name] = reason

    def _drop(self, failure: PassFailed) -> None:
        if self.job.strict:
            raise failure
        name = failure.name
        self.disabled[name] = f"It failed with {failure.cause}."
        for info in (each for each in PASSES.values() if name in each.needs):
            self.disabled.setdefault(info.name, f"It needs the {name} pass, which failed.")
        self._warn(
            f"The {name} pass failed with {failure.cause}, and the job went on without it. "
            "This is a fault in lowtide: please report it."
        )

    def _warn(self, warning: str) -> None:
        self.is_disturbed = True
        self.job.warn(warning)


def _preparations(candidate: Candidate[ProgramT]) -> list[Candidate[ProgramT]]:
    return [each for each in candidate.lineage if each.step and each.step.pass_.only_prepares]
