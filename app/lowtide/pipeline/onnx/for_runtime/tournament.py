"""Picks among rewrites by measuring as few of them as it can.

The cost model, corrected by the most similar measurement so far, says which candidate to try next.
An audition on a tiny input, which costs little, sends one that slows it to the reserve.
A trial is three runs in a fresh process. The leader is then confirmed: verified on every case, and
timed in pairs with the reference. A challenger must win by more than the noise, so the reference
keeps its place in a tie, and so does the candidate that the cost model preferred.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import MeasuredPoint
from lowtide.contract.wording import counted
from lowtide.passes.candidate import Candidate, Release
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.confirming import confirm
from lowtide.pipeline.onnx.goal import Figures, Goal
from lowtide.pipeline.onnx.profiler import Profiler
from lowtide.pipeline.onnx.verify import Rejected, Verifier
from lowtide.runtime.ort.session import Footprint, RunFailed, activation_bytes
from lowtide.solvers.deadline import Deadline

_PATIENCE = 3
"""Trials in a row that may fail to beat a rewrite that leads."""

_MOST_TRIALS = 12
_LATE_TRIALS = 3
_MOST_CONFIRMATIONS = 4

_MEMORY_NOISE = 0.03
_MEMORY_NOISE_BYTES = 1 << 19
_LATENCY_NOISE = 0.05
"""Of a trial's latency, which rests on few runs."""

_JITTER_SECONDS = 5e-5
"""Two processes that run the same model can differ by this much."""

_MODEL_ERROR = 0.15
"""A candidate is worth a trial if it would lead with this much less memory than predicted."""

_TRUST = 0.75
"""In the work that the cost model says a candidate adds: it knows little of caches."""

_OTHER_FORM = 0.3
"""How unlike two candidates are, in log memory, for being released differently."""

_SMALL_INPUT_OVERHEAD = 0.17
"""Allowed at a tiny input even if `max_overhead` is less: it is a fraction of a millisecond."""

_WORTH_SLOWING = 4.0
"""Times less memory, for which small inputs may be slowed by more than that."""


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    footprint: Footprint
    figures: Figures
    max_error: float | None = None
    """Known once the trial is confirmed."""
    small_overhead: float = 0.0


class Tournament:
    def __init__(
        self,
        context: Context,
        profiler: Profiler,
        verifier: Verifier,
        goal: Goal,
        reference: Candidate,
    ) -> None:
        self._context, self.goal = context, goal
        self.profiler, self.verifier = profiler, verifier
        self.reference = Trial(
            reference, profiler.footprint, Figures(profiler.footprint.run_bytes, 0), 0
        )
        self.trials = [self.reference]
        self._untried: list[Candidate] = []
        self._reserve: list[Candidate] = []
        self._small_overheads: dict[Candidate, float] = {}
        self._small_input_limit = max(goal.max_overhead, _SMALL_INPUT_OVERHEAD)
        self._tries, self._trial_seconds = 0, 0.0

    def run(self, candidates: list[Candidate], *, deadline: Deadline) -> Trial:
        """The confirmed winner so far. Trials end by the deadline, once there is one that gains."""
        self._untried = list(candidates)
        for _ in range(_MOST_CONFIRMATIONS):
            if (leader := self._screen(deadline)).max_error is not None:
                break
            self._confirm(leader)
            if self._leader(self.trials).candidate is leader.candidate:
                break
        return self._leader([trial for trial in self.trials if trial.max_error is not None])

    def _screen(self, deadline: Deadline) -> Trial:
        """A rewrite that slows small inputs competes only if the others fall far short of it."""
        self._try_from(self._untried, deadline)
        best, known = self._leader(self.trials).figures, len(self.trials)
        called = [c for c in self._reserve if self._outweighs(_hoped(self._predicted(c)), best)]
        self._try_from(called, deadline)
        self.trials[known:] = [t for t in self.trials[known:] if self._outweighs(t.figures, best)]
        return self._leader(self.trials)

    def _try_from(self, pool: list[Candidate], deadline: Deadline) -> None:
        """Take candidates out of the pool until they stop getting better."""
        misses = 0
        while misses < _PATIENCE and (candidate := self._most_promising(pool)):
            has_gained = self._leader(self.trials) is not self.reference
            if self._tries >= self._most_trials(deadline, has_gained=has_gained):
                break
            pool.remove(candidate)
            if candidate in self._reserve:
                self._reserve.remove(candidate)
            elif not self._passes_audition(candidate):
                continue
            self._try(candidate)
            misses = 0 if self._leader(self.trials).candidate is candidate else misses + has_gained

    def _most_trials(self, deadline: Deadline, *, has_gained: bool) -> int:
        if deadline.seconds_left > self._trial_seconds:
            return _MOST_TRIALS
        return 0 if has_gained or deadline.stop.is_set() else _LATE_TRIALS

    @property
    def points(self) -> list[MeasuredPoint]:
        return [
            MeasuredPoint(
                activation_bytes=int(trial.figures.memory_bytes),
                overhead=trial.figures.overhead,
                verified=trial.max_error is not None,
            )
            for trial in self.trials
        ]

    def slows_small_inputs(self, trial: Trial) -> bool:
        return trial.small_overhead > self._small_input_limit

    def summary(self, winner: Trial) -> str:
        outcome = "None was better." if winner is self.reference else "The best was verified."
        return f"Measured {counted(self._tries, 'rewrite')}. {outcome}"

    def stand_in(self, candidate: Candidate) -> Trial:
        """The candidate's trial if it is as good as the reference, else the reference's."""
        self._try(candidate)
        if (trial := self.trials[-1]).candidate is candidate:
            self._confirm(trial)
        trial, memory_bytes = self.trials[-1], self.reference.figures.memory_bytes
        jitter = _JITTER_SECONDS / max(self.profiler.footprint.seconds, 1e-9)
        in_time = trial.figures.overhead <= max(self.goal.max_overhead, jitter)
        in_memory = trial.figures.memory_bytes <= memory_bytes + noise_bytes(memory_bytes)
        return trial if trial.candidate is candidate and in_time and in_memory else self.reference

    def _leader(self, trials: list[Trial]) -> Trial:
        leader = self.reference
        for trial in trials:
            doubt = _LATENCY_NOISE if trial.max_error is None else 0.0
            if self._beats(trial.figures, leader, doubt):
                leader = trial
        return leader

    def _beats(self, figures: Figures, leader: Trial, doubt: float) -> bool:
        goal, best = self.goal, leader.figures
        if figures.overhead - doubt > goal.max_overhead:
            return False
        if goal.fits(best):
            faster = figures.overhead + _LATENCY_NOISE < best.overhead
            return goal.fits(figures) and faster and leader is not self.reference
        gain_bytes = best.memory_bytes - figures.memory_bytes
        return goal.fits(figures) or gain_bytes > noise_bytes(best.memory_bytes)

    def _most_promising(self, pool: list[Candidate]) -> Candidate | None:
        leader = self._leader(self.trials)

        def could_lead(figures: Figures) -> bool:
            return self._beats(_hoped(figures), leader, _LATENCY_NOISE)

        def rank(figures: Figures) -> tuple[bool, float, float]:
            return self.goal.rank(replace(figures, overhead=figures.overhead - _LATENCY_NOISE))

        predicted = {candidate: self._predicted(candidate) for candidate in pool}
        hopeful = (candidate for candidate, figures in predicted.items() if could_lead(figures))
        return min(hopeful, key=lambda candidate: rank(predicted[candidate]), default=None)

    def _predicted(self, candidate: Candidate) -> Figures:
        """The cost model's figures, off by as much as they were for the most similar trial."""

        def distance(trial: Trial) -> float:
            peaks = (trial.candidate.peak_bytes + 1) / (candidate.peak_bytes + 1)
            form = _OTHER_FORM * (trial.candidate.release is not candidate.release)
            return abs(math.log(peaks)) + abs(trial.candidate.overhead - candidate.overhead) + form

        near = min(self.trials, key=distance)
        scale = near.figures.memory_bytes / max(near.candidate.peak_bytes, 1)
        further = candidate.overhead - near.candidate.overhead
        overhead = near.figures.overhead + further * (_TRUST if further > 0 else 1)
        return Figures(candidate.peak_bytes * scale, overhead)

    def _passes_audition(self, candidate: Candidate) -> bool:
        with self._dropping_failures():
            overhead = self.profiler.small_latency(candidate.shipped) - 1
            self._small_overheads[candidate] = overhead
            if overhead <= self._small_input_limit:
                return True
            self._untried[:] = [each for each in self._untried if self._lighter(each, candidate)]
            self._reserve.append(candidate)
        return False

    def _try(self, candidate: Candidate) -> None:
        started = time.monotonic()
        self._tries += 1
        with self._dropping_failures():
            with self.profiler.open(candidate.shipped) as session:
                footprint, ratio = self.profiler.try_out(session)
            figures = Figures(activation_bytes(footprint, self.profiler.footprint), ratio - 1)
            small_overhead = self._small_overheads.get(candidate, 0.0)
            self.trials.append(Trial(candidate, footprint, figures, small_overhead=small_overhead))
            self._report(f"Candidate {self._tries}", figures)
        self._trial_seconds = time.monotonic() - started

    @contextmanager
    def _dropping_failures(self) -> Iterator[None]:
        try:
            yield
        except RunFailed as failure:
            self._context.warn(f"Dropped a rewrite that onnxruntime could not run: {failure}")
            self._context.disturbed = True

    def _lighter(self, candidate: Candidate, slow: Candidate) -> bool:
        """Whether a candidate may do better on small inputs than one that was too slow on them."""
        if slow.release:  # Within the If, a loop's matrices are packed anew in each run.
            return candidate.release is None or not candidate.loops
        affordable = 2 * slow.loops * self._small_input_limit / self._small_overheads[slow]
        return candidate.loops <= max(1, min(slow.loops - 1, affordable))

    def _outweighs(self, figures: Figures, best: Figures) -> bool:
        """Whether the gain over `best` is worth slowing small inputs for."""
        far_less = figures.memory_bytes * _WORTH_SLOWING < best.memory_bytes
        return not self.goal.fits(best) and (far_less or self.goal.fits(figures))

    def _confirm(self, trial: Trial) -> None:
        place, limit = self.trials.index(trial), self.goal.max_overhead
        del self.trials[place]
        threshold = 1 + limit if math.isfinite(limit) else None
        try:
            error, ratio = confirm(
                self.profiler, self.verifier, trial.candidate.shipped, threshold=threshold
            )
        except Rejected as rejection:
            self._context.warn(rejection.warning)
            if trial.candidate.release is Release.NO_REUSE:
                self._forget(Release.NO_REUSE)
            return
        if is_fragile(trial.candidate, error, self.verifier):
            self._forget(Release.NO_REUSE)
            return
        figures = replace(trial.figures, overhead=ratio - 1)
        self.trials.insert(place, replace(trial, figures=figures, max_error=error))
        self._report("Verified the leader", figures)

    def _forget(self, form: Release) -> None:
        for pool in (self._untried, self._reserve):
            pool[:] = [each for each in pool if each.release is not form]
        self.trials = [
            trial
            for trial in self.trials
            if trial.candidate.release is not form or trial.max_error is not None
        ]

    def _report(self, what: str, figures: Figures) -> None:
        memory = format_bytes(int(figures.memory_bytes))
        self._context.report(f"{what}: {memory} at {1 + figures.overhead:.2f}x the latency.")


def _hoped(figures: Figures) -> Figures:
    return replace(figures, memory_bytes=figures.memory_bytes * (1 - _MODEL_ERROR))


def is_fragile(candidate: Candidate, error: float, verifier: Verifier) -> bool:
    """Hidden shapes undid a fusion that this model is sensitive to. Other inputs may fail."""
    return candidate.release is Release.NO_REUSE and error > verifier.tolerance / 4


def noise_bytes(memory_bytes: float) -> float:
    return max(_MEMORY_NOISE * memory_bytes, _MEMORY_NOISE_BYTES)
