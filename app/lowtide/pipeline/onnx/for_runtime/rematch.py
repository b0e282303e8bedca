"""In place of a tournament: its earlier winner is made again, and must prove itself again."""

from dataclasses import replace

from lowtide.passes.candidate import Candidate, Release
from lowtide.passes.decisions import Verdict
from lowtide.pipeline.cache.entry import Misfit
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.chunking import propose_chunks
from lowtide.pipeline.onnx.confirming import recheck
from lowtide.pipeline.onnx.for_runtime.releasing import as_it_is, in_form
from lowtide.pipeline.onnx.for_runtime.rescheduling import propose_schedules
from lowtide.pipeline.onnx.for_runtime.tournament import Tournament, Trial, is_fragile, noise_bytes
from lowtide.pipeline.onnx.goal import Figures, Goal
from lowtide.pipeline.onnx.profiler import Profiler
from lowtide.pipeline.onnx.subject import Subject
from lowtide.runtime.ort.session import activation_bytes


def verdict_of(winner: Trial, tournament: Tournament) -> Verdict:
    form = winner.candidate.release
    return Verdict(
        reference_won=winner is tournament.reference,
        release=form.name if form else None,
        fits_budget=tournament.goal.fits(winner.figures),
        small_overhead=winner.small_overhead,
    )


def rematch(
    context: Context, subject: Subject, unchanged: Candidate, tournament: Tournament
) -> Trial:
    """Raises Misfit or Rejected unless the winner does as well as it takes."""
    if not (verdict := context.recalled and context.recalled.verdict):
        raise Misfit("It names no winner.")
    profiler, goal = tournament.profiler, tournament.goal
    winner = reference = tournament.reference
    if not verdict.reference_won:
        candidate = _remade(context, subject, profiler, goal, unchanged, verdict)
        with context.stage("verify") as stage:
            winner = _tried(tournament, candidate)
            stage.summary = "Verified and measured the rewrite on this model's weights."
    if verdict.fits_budget and not goal.fits(winner.figures):
        raise Misfit("It no longer meets the budget.")
    return winner if winner is reference else replace(winner, small_overhead=verdict.small_overhead)


def _remade(
    context: Context,
    subject: Subject,
    profiler: Profiler,
    goal: Goal,
    unchanged: Candidate,
    verdict: Verdict,
) -> Candidate:
    candidate = next(iter(propose_chunks(context, subject)), unchanged)
    if candidate is not unchanged:
        peak_bytes = subject.peak_bytes(candidate.model)
        context.amend("chunk", graph=candidate.model, peak_bytes=peak_bytes)
    with context.stage("measure") as stage:
        form = Release[verdict.release] if verdict.release else None
        candidate = in_form(candidate, form) if form else as_it_is(candidate)
        stage.summary = "Took the rewrite that won before."
    if context.recalled and context.recalled.pin:
        (candidate,) = propose_schedules(context, subject, candidate, goal)
        context.amend("pin", graph=candidate.model, peak_bytes=subject.peak_bytes(candidate.model))
    return candidate


def _tried(tournament: Tournament, candidate: Candidate) -> Trial:
    """A winner is given up only on clear evidence, or noise would make misses of near things."""
    verifier, goal, reference = tournament.verifier, tournament.goal, tournament.reference
    error, ratio, footprint = recheck(
        tournament.profiler, verifier, candidate.shipped, threshold=1 + goal.max_overhead
    )
    figures = Figures(activation_bytes(footprint, reference.footprint), ratio.median - 1)
    most_bytes = reference.figures.memory_bytes
    if not candidate.changes:  # It is only simplified or frozen, which need not gain anything.
        most_bytes += noise_bytes(most_bytes)
    if is_fragile(candidate, error, verifier):
        raise Misfit("With these weights its answers are too close to the tolerance.")
    if ratio.low - 1 > goal.max_overhead:
        raise Misfit("It is now slower than max_overhead allows.")
    if figures.memory_bytes >= most_bytes:
        raise Misfit("It no longer saves memory.")
    return Trial(candidate, footprint, figures, error)
