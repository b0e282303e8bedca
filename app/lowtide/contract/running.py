"""How to run a model, and what a run says about itself."""

from collections import Counter
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from lowtide.contract.options import NamedOptions
from lowtide.contract.record import Record
from lowtide.contract.wording import listing

Device = Literal["cpu", "cuda"]

OUTPUTS = "outputs.npz"


class RunOptions(NamedOptions):
    """Where and how often to run. Every option has a default."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"loop_size": 100, "feed_back": {"w.next": "w"}}]}
    )

    device: Device = Field(default="cpu", description="`cuda` needs CuPy and a GPU.")
    loop_size: int = Field(default=1, ge=1, le=100_000, description="How many steps to run.")
    feed_back: dict[str, str] = Field(
        default_factory=dict, description="For an output, the input that it is at the next step."
    )
    check: bool = Field(
        default=False, description="Poison freed bytes, so that a wrong plan changes the answer."
    )
    seed: int = Field(default=0, ge=0, lt=1 << 32, description="Seeds random operators.")

    @model_validator(mode="after")
    def _one_source_for_each_input(self) -> Self:
        if shared := [name for name, uses in Counter(self.feed_back.values()).items() if uses > 1]:
            raise ValueError(f"feed_back gives {listing(shared)} more than one output. Keep one")
        return self


class OutsideValue(Record):
    """A value that has no place in the arena, since only running tells its size."""

    name: str
    size_bytes: int = Field(description="The largest that it was.")


class RunResult(Record):
    """The account of a run. The outputs themselves are arrays, and come apart from it."""

    version: Literal[1] = 1
    device: Device
    arena_bytes: int
    scratch_bytes: int = Field(
        default=0, description="The kernels' working space, allocated with the arena."
    )
    scratch_peak_bytes: int = Field(default=0, description="The most of it that a node used.")
    steps: int = Field(description="How many times the graph ran.")
    seconds: float = Field(description="Of all the steps, without reading and planning.")
    outside_arena: list[OutsideValue] = Field(default_factory=list)
    fallback_operators: list[str] = Field(
        default_factory=list, description="Those that had no kernel, and ran outside the arena."
    )
    scalars: dict[str, list[float | None]] = Field(
        default_factory=dict,
        description="Each output of one number, such as a loss, at every step. "
        "In JSON, a number that is not finite is null.",
    )
    warnings: list[str] = Field(default_factory=list)
