"""Picks among rewrites by measuring as few of them as it can.

The cost model, corrected by the most similar measurement so far, says which candidate to try next.
A trial is three runs in a fresh process. The leader is then confirmed: verified on every case, and
timed in pairs with the reference. A challenger must win by more than the noise, so the reference
keeps its place in a tie, and so does the candidate that the cost model preferred.
"""

import math
import time
from dataclasses import dataclass, replace

from lowtide.contract.quantities import format_bytes
from lowtide.passes.candidate import Candidate
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.bench import Bench, Rejected
from lowtide.pipeline.onnx.goal import Figures, Goal
from lowtide.runtime.ort.session import Footprint, RunFailed, activation_bytes

_MOST_TRIALS = 10
_MOST_CONFIRMATIONS = 4

_MEMORY_NOISE = 0.03
_MEMORY_NOISE_BYTES = 1 << 19
_LATENCY_NOISE = 0.05
"""Of a trial's latency, which is not paired with the reference's."""

_MODEL_ERROR = 0.15
"""A candidate is worth a trial if it would lead with this much less memory than predicted."""

_SMALL_INPUT_OVERHEAD = 0.17
"""Allowed at a tiny input even if `max_overhead` is less: it is a fraction of a millisecond."""


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    footprint: Footprint
    figures: Figures
    max_error: float | None = None
    """Known once the trial is confirmed."""


class Tournament:
    def __init__(self, context: Context, bench: Bench, goal: Goal, reference: Candidate) -> None:
        self._context, self._bench, self._goal = context, bench, goal
        self.reference = Trial(reference, bench.footprint, Figures(bench.footprint.run_bytes, 0), 0)
        self.trials = [self.reference]
        self._untried: list[Candidate] = []

    def run(self, candidates: list[Candidate], *, seconds: float) -> Trial:
        """The confirmed winner so far. No trial starts that would end later than `seconds` on."""
        self._untried = list(candidates)
        trial_seconds = 3 * self._bench.footprint.seconds
        last_start, trials_left = time.monotonic() + seconds - trial_seconds, _MOST_TRIALS
        for _ in range(_MOST_CONFIRMATIONS):
            while trials_left and (candidate := self._most_promising()):
                self._try(candidate)
                trials_left = trials_left - 1 if time.monotonic() < last_start else 0
            if (leader := self._leader(self.trials)).max_error is not None:
                break
            self._confirm(leader)
        return self._leader([trial for trial in self.trials if trial.max_error is not None])

    def stand_in(self, candidate: Candidate) -> Trial:
        """The candidate's trial if it is as good as the reference, else the reference's."""
        self._untried = [candidate]
        self._try(candidate)
        if (trial := self.trials[-1]).candidate is candidate:
            self._confirm(trial)
        trial, memory_bytes = self.trials[-1], self.reference.figures.memory_bytes
        in_time = trial.figures.overhead <= self._goal.max_overhead
        in_memory = trial.figures.memory_bytes <= memory_bytes + _noise_bytes(memory_bytes)
        return trial if trial.candidate is candidate and in_time and in_memory else self.reference

    def _leader(self, trials: list[Trial]) -> Trial:
        leader = self.reference
        for trial in trials:
            doubt = _LATENCY_NOISE if trial.max_error is None else 0.0
            if self._beats(trial.figures, leader, doubt):
                leader = trial
        return leader

    def _beats(self, figures: Figures, leader: Trial, doubt: float) -> bool:
        goal, best = self._goal, leader.figures
        if figures.overhead - doubt > goal.max_overhead:
            return False
        if goal.fits(best):
            faster = figures.overhead + _LATENCY_NOISE < best.overhead
            return goal.fits(figures) and faster and leader is not self.reference
        gain_bytes = best.memory_bytes - figures.memory_bytes
        return goal.fits(figures) or gain_bytes > _noise_bytes(best.memory_bytes)

    def _most_promising(self) -> Candidate | None:
        leader = self._leader(self.trials)

        def could_lead(figures: Figures) -> bool:
            hoped = replace(figures, memory_bytes=figures.memory_bytes * (1 - _MODEL_ERROR))
            return self._beats(hoped, leader, _LATENCY_NOISE)

        def rank(figures: Figures) -> tuple[bool, float, float]:
            return self._goal.rank(replace(figures, overhead=figures.overhead - _LATENCY_NOISE))

        predicted = {candidate: self._predicted(candidate) for candidate in self._untried}
        hopeful = (candidate for candidate, figures in predicted.items() if could_lead(figures))
        return min(hopeful, key=lambda candidate: rank(predicted[candidate]), default=None)

    def _predicted(self, candidate: Candidate) -> Figures:
        """The cost model's figures, off by as much as they were for the most similar trial."""

        def distance(trial: Trial) -> float:
            peaks = (trial.candidate.peak_bytes + 1) / (candidate.peak_bytes + 1)
            return abs(math.log(peaks)) + abs(trial.candidate.overhead - candidate.overhead)

        near = min(self.trials, key=distance)
        scale = near.figures.memory_bytes / max(near.candidate.peak_bytes, 1)
        offset = near.figures.overhead - near.candidate.overhead
        return Figures(candidate.peak_bytes * scale, candidate.overhead + offset)

    def _try(self, candidate: Candidate) -> None:
        self._untried.remove(candidate)
        try:
            with self._bench.open(candidate.model) as session:
                footprint = session.footprint()
                small_overhead = self._bench.small_latency(session) - 1
        except RunFailed as failure:
            self._context.warn(f"Dropped a rewrite that onnxruntime could not run: {failure}")
            return
        if small_overhead > max(self._goal.max_overhead, _SMALL_INPUT_OVERHEAD):
            self._context.report(f"A candidate slows small inputs by {small_overhead:.0%}.")
            self._untried = [other for other in self._untried if other.loops < candidate.loops]
            return
        reference = self._bench.footprint
        overhead = footprint.seconds / max(reference.seconds, 1e-9) - 1
        figures = Figures(activation_bytes(footprint, reference), overhead)
        self.trials.append(Trial(candidate, footprint, figures))
        self._report(f"Candidate {len(self.trials) - 1}", figures)

    def _confirm(self, trial: Trial) -> None:
        place, limit = self.trials.index(trial), self._goal.max_overhead
        del self.trials[place]
        threshold = 1 + limit if math.isfinite(limit) else None
        try:
            error, ratio = self._bench.confirm(trial.candidate.model, threshold=threshold)
        except Rejected as rejection:
            self._context.warn(str(rejection))
            return
        figures = replace(trial.figures, overhead=ratio - 1)
        self.trials.insert(place, replace(trial, figures=figures, max_error=error))
        self._report(f"Verified candidate {place}", figures)

    def _report(self, what: str, figures: Figures) -> None:
        memory = format_bytes(int(figures.memory_bytes))
        self._context.report(f"{what}: {memory} at {1 + figures.overhead:.2f}x the latency.")


def _noise_bytes(memory_bytes: float) -> float:
    return max(_MEMORY_NOISE * memory_bytes, _MEMORY_NOISE_BYTES)
