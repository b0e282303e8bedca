"""What the user asked for, as an order on outcomes."""

from dataclasses import dataclass

from lowtide.passes.candidate import Candidate


@dataclass(frozen=True)
class Figures:
    memory_bytes: float
    overhead: float


@dataclass(frozen=True)
class Goal:
    budget_bytes: int | None
    max_overhead: float

    def rank(self, figures: Figures) -> tuple[bool, float, float]:
        """Lower is better: within the overhead, then in or nearest the budget, then fastest."""
        memory_bytes = max(figures.memory_bytes, self.budget_bytes or 0)
        return figures.overhead > self.max_overhead, memory_bytes, figures.overhead

    def planned_rank(self, candidate: Candidate) -> tuple[bool, float, float]:
        return self.rank(Figures(candidate.peak_bytes, max(candidate.planned_overhead, 0)))

    def fits(self, figures: Figures) -> bool:
        return self.budget_bytes is not None and figures.memory_bytes <= self.budget_bytes
