"""The memory of a training step that is made of several parts.

Backward passes run in the reverse order of forward passes. So throughout a part's two passes, the
parts before it hold what they saved. During its backward pass, those after it have left gradients.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lowtide.torch.footprint import Allowance, Usage
from lowtide.torch.step.origin import Break, Origin


@dataclass(eq=False)
class Part:
    """A graph, or a stretch of uncompiled operators. Planning a graph again changes its usage."""

    usage: Usage
    origin: Origin | None = None
    """None if it is not compiled."""
    has_run: bool = False


@dataclass(frozen=True)
class Run:
    part: Part
    left_bytes: int
    """What later runs leave during this one's backward pass: gradients, and outputs in use."""


@dataclass(frozen=True)
class Step:
    runs: Sequence[Run] = field(repr=False)

    @property
    def graphs(self) -> list[Part]:
        """One for each time that it runs."""
        return [run.part for run in self.runs if run.part.origin]

    @property
    def peak_bytes(self) -> int:
        return max(peak for _, _, peak in self._levels())

    @property
    def baseline_bytes(self) -> int:
        return max(peak for _, _, peak in self._levels(baseline=True))

    def costliest_break(self) -> tuple[Break, int] | None:
        """With the bytes that cross it, summed over the times that the step passes it."""
        costs: Counter[Break] = Counter()
        cut = None
        for run in self.runs[:-1] or self.runs:
            if run.part.origin and (cut := run.part.origin.cut_by(cut)):
                costs[cut] += run.part.usage.boundary_bytes
        return costs.most_common(1)[0] if costs else None

    def allowance(self, part: Part, budget_bytes: int, waiting: Sequence[Part]) -> Allowance:
        """What `part` may take so that the step fits, with all other parts planned as they are.

        It shares what is to spare with the `waiting` parts, which will be planned after it.
        """
        usage = part.usage
        held_bytes = self._held_bytes(part, budget_bytes, self._share(part, budget_bytes, waiting))
        growth_bytes = 0 if held_bytes is None else held_bytes - usage.planned.held_bytes
        own = ((run, before) for run, before, _ in self._levels() if run.part is part)
        taken_bytes = max(
            before + earlier * growth_bytes + run.left_bytes
            for earlier, (run, before) in enumerate(own)
        )
        return Allowance(max(1, budget_bytes - taken_bytes), held_bytes)

    def _held_bytes(self, part: Part, budget_bytes: int, share: float) -> int | None:
        """The most that `part` may hold, or None if nothing runs between its passes.

        What it holds more raises each later peak, once for each of its runs so far. Of memory that
        is to spare it takes its `share`, and for a shortfall it makes up alone if it can.
        """
        growths, earlier = [], 0
        for run, _, peak_bytes in self._levels():
            is_own = run.part is part
            if earlier:
                growths.append((budget_bytes - peak_bytes) / (earlier + is_own))
            earlier += is_own
        if not growths:
            return None
        growth_bytes, now_bytes = min(growths), part.usage.planned.held_bytes
        held_bytes = now_bytes + int(min(growth_bytes, share * growth_bytes))
        return max(held_bytes, min(now_bytes, part.usage.least_held_bytes))

    def _share(self, part: Part, budget_bytes: int, waiting: Sequence[Part]) -> float:
        """Each part's claim is what it would hold more if it recomputed nothing."""
        spare_bytes = max(1, budget_bytes - self.peak_bytes)
        claims: Counter[Part] = Counter()
        for each in self.graphs:
            claims[each] += each.usage.baseline.held_bytes - each.usage.planned.held_bytes
        capped = {each: min(max(claims[each], 0), spare_bytes) for each in (part, *waiting)}
        return capped[part] / max(1, sum(capped.values()))

    def _levels(self, *, baseline: bool = False) -> Iterator[tuple[Run, int, int]]:
        """Each run, with the bytes that earlier runs hold, and the step's peak during it."""
        before_bytes = 0
        for run in self.runs:
            own = run.part.usage.baseline if baseline else run.part.usage.planned
            peak_bytes = max(own.forward_bytes, run.left_bytes + own.backward_bytes)
            yield run, before_bytes, before_bytes + peak_bytes
            before_bytes += own.held_bytes
