"""What a user is told of a compiled graph."""

from dataclasses import dataclass, field

from lowtide.contract.quantities import format_bytes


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
