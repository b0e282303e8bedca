"""The target `arena`: the rewrite with the smallest planned arena. Running it only checks it.

A fused model, an unfused one and the reference are each planned to the last offset, and compete.
"""

from dataclasses import dataclass, replace

from lowtide.contract.options import allowed_overhead
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Measured, RecomputedEdge
from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.plans import Plan
from lowtide.passes.candidate import Candidate
from lowtide.pipeline.branching import branched
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.choice import Baseline, Checked, Choice
from lowtide.pipeline.onnx.chunking import propose_chunks
from lowtide.pipeline.onnx.confirming import confirm, recheck
from lowtide.pipeline.onnx.for_arena.fusing import fuse_kernels
from lowtide.pipeline.onnx.for_arena.placing import listing_of, placed, scheduled
from lowtide.pipeline.onnx.goal import Figures, Goal
from lowtide.pipeline.onnx.profiler import Profiler
from lowtide.pipeline.onnx.subject import Subject
from lowtide.pipeline.onnx.unmeasured.choosing import chunk_unmeasured
from lowtide.pipeline.onnx.verify import Rejected, Verifier
from lowtide.pipeline.records import StageRecord
from lowtide.runtime.ort.session import Footprint

_REWRITES = ("chunk", "fuse", "order", "recompute")
_FUSED_SHARE = 0.5
_UNVERIFIED = "The rewritten model failed verification."
_NO_SMALLER = "The rewritten model's arena was no smaller than the reference's."


@dataclass(frozen=True)
class _Entry:
    """A planned model. `records` has the stages and passes that led to it."""

    records: Context
    model: OnnxModel
    graph: CostGraph
    plan: Plan
    edges: tuple[RecomputedEdge, ...] = ()

    def choice(self, measured: Measured | None, checked: Checked | None = None) -> Choice:
        arena_bytes = self.plan.arena_bytes
        return Choice(self.model, self.graph, self.plan, arena_bytes, measured, self.edges, checked)


def choose_for_arena(
    context: Context, subject: Subject, baseline: Baseline, budget_bytes: int | None
) -> Choice:
    goal = Goal(budget_bytes, allowed_overhead(context.options))
    if goal.fits(Figures(baseline.plan.arena_bytes, 0)):
        context.passes.disable("fuse", "The arena is already within the budget.")
    contest = _Contest(context, subject, baseline, goal)
    if (profiler := baseline.profiler) is None or (verifier := baseline.verifier) is None:
        return contest.unmeasured(*chunk_unmeasured(context, subject, baseline, goal))
    return contest.verified(
        _chunked(context, subject, baseline, goal, profiler), profiler, verifier
    )


@dataclass(frozen=True)
class _Contest:
    context: Context
    subject: Subject
    baseline: Baseline
    goal: Goal

    def verified(self, model: OnnxModel, profiler: Profiler, verifier: Verifier) -> Choice:
        entries = self._entries(model)
        reason = _NO_SMALLER
        for entry in filter(self._beats_reference, entries):
            try:
                measured = self._measured(entry, entry.records, profiler, verifier)
            except Rejected as rejection:
                self.context.warn(rejection.warning)
                reason = _UNVERIFIED
                continue
            self._adopt(entry, entries, fuse_failed=reason == _UNVERIFIED)
            return entry.choice(measured)
        entry = self._reference(entries, reason)
        try:
            return entry.choice(self._measured(entry, self.context, profiler, verifier))
        except Rejected as rejection:  # Fixed shapes let onnxruntime fuse, and round, otherwise.
            self.context.warn(f"The shapes stay dynamic. {rejection}")
        entry = self._packed(self.subject.unfrozen)
        return entry.choice(self._measured(entry, self.context, profiler, verifier))

    def unmeasured(self, model: OnnxModel, checked: Checked | None) -> Choice:
        entries = self._entries(model)
        if (entry := next(filter(self._beats_reference, entries), None)) is None:
            return self._reference(entries, _NO_SMALLER).choice(None)
        self._adopt(entry, entries, fuse_failed=False)
        return entry.choice(None, checked)

    def _measured(
        self, entry: _Entry, context: Context, profiler: Profiler, verifier: Verifier
    ) -> Measured:
        """Or Rejected."""
        with context.stage("verify") as stage:
            latency_ratio, footprint = _run(context, entry.model, profiler, verifier)
            stage.summary = "Verified and measured the planned model in onnxruntime."
        return profiler.measured(footprint, latency_ratio)

    def _entries(self, model: OnnxModel) -> list[_Entry]:
        """The best first. The unfused model wins ties."""
        entries = []
        with branched(self.context, _FUSED_SHARE) as records:
            if fused := fuse_kernels(records, self.subject, self.baseline, self.goal, model):
                entries.append(replace(self._planned(records, fused.model), edges=fused.edges))
        if not fused:
            self.context.stages, self.context.passes = records.stages, records.passes
        elif self.context.recalled:
            return entries
        with branched(self.context, 1.0) as records:
            entries.insert(0, self._planned(records, model))
        return sorted(entries, key=self._rank)

    def _planned(self, records: Context, model: OnnxModel) -> _Entry:
        given, budget_bytes = listing_of(records, self.subject, model), self.goal.budget_bytes
        spent = self.baseline.overhead_of(given.graph)
        left = max((1 + self.goal.max_overhead) / (1 + spent) - 1, 0)
        best = scheduled(records, self.subject, given, budget_bytes=budget_bytes, max_overhead=left)
        return _Entry(records, best.model, best.graph, placed(records, best, budget_bytes))

    def _rank(self, entry: _Entry) -> tuple[float, float]:
        """Each pass has kept to the overhead allowed, by its own estimate."""
        overhead = max(self.baseline.overhead_of(entry.graph), 0)
        return self.goal.rank(Figures(entry.plan.arena_bytes, overhead))[1:]

    def _beats_reference(self, entry: _Entry) -> bool:
        """A model that was only simplified wins a tie, for being smaller."""
        gain_bytes = self.baseline.plan.arena_bytes - entry.plan.arena_bytes
        is_reference = entry.model is self.subject.reference.model
        return is_reference or gain_bytes >= (0 if entry.model is self.subject.model else 1)

    def _adopt(self, winner: _Entry, entries: list[_Entry], *, fuse_failed: bool) -> None:
        context = self.context
        rivals = [self._in_brief(entry) for entry in entries if entry is not winner]
        shared = len(context.stages)
        context.stages = [*context.stages, *rivals, *winner.records.stages[shared:]]
        context.passes, context.findings = winner.records.passes, winner.records.findings
        context.decisions = winner.records.decisions
        context.warn(*winner.records.warnings)
        if "fuse" not in context.passes.strategy().applied:
            reason = _UNVERIFIED if fuse_failed else "The plan without it is no worse."
            context.passes.disable("fuse", reason)

    def _reference(self, entries: list[_Entry], reason: str) -> _Entry:
        context = self.context
        context.stages = [*context.stages, *map(self._in_brief, entries)]
        for name in _REWRITES:
            context.passes.disable(name, reason)
        return self._packed(self.subject.reference.model)

    def _packed(self, model: OnnxModel) -> _Entry:
        """With its nodes as they came. The pool is one of the packer's candidates."""
        given = listing_of(self.context, self.subject.reference, model)
        plan = placed(self.context, given, self.goal.budget_bytes)
        return _Entry(self.context, model, given.graph, plan)

    def _in_brief(self, loser: _Entry) -> StageRecord:
        """The stages that led to an entry that was not kept, as one."""
        seconds = sum(stage.seconds for stage in loser.records.stages[len(self.context.stages) :])
        form = "fused" if "fuse" in loser.records.passes.strategy().applied else "unfused"
        summary = f"Set aside the {form} model's arena of {format_bytes(loser.plan.arena_bytes)}."
        return StageRecord("compare", summary, seconds)


def _run(
    context: Context, model: OnnxModel, profiler: Profiler, verifier: Verifier
) -> tuple[float, Footprint]:
    """The model's latency ratio and footprint in onnxruntime, or Rejected."""
    if context.recalled:
        _, ratio, footprint = recheck(profiler, verifier, model)
        return ratio.median, footprint
    _, latency_ratio = confirm(profiler, verifier, model, threshold=None)
    return latency_ratio, profiler.footprint_of(model)


def _chunked(
    context: Context, subject: Subject, baseline: Baseline, goal: Goal, profiler: Profiler
) -> OnnxModel:
    peak_bytes = listing_of(context, subject, subject.model).peak_bytes
    if goal.fits(Figures(peak_bytes, 0)):
        context.passes.disable("chunk", "The peak is already within the budget.")
    reference = Candidate(subject.model, peak_bytes)
    candidates = [reference, *propose_chunks(context, subject)]
    best = min(candidates, key=goal.planned_rank)
    if best is reference:
        context.passes.disable("chunk", "No loop lowers the peak within the overhead allowed.")
    else:
        context.passes.apply("chunk")
        context.decide(chunk=best.chunking)
        peak_bytes = listing_of(context, subject, best.model).peak_bytes
        context.amend("chunk", best.changes["chunk"], best.model, peak_bytes)
    return best.model
