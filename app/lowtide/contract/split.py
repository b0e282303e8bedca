"""A model that was cut into a pipeline. All figures are planned, at the sizes optimized for."""

from pydantic import Field

from lowtide.contract.record import Record


class SplitStage(Record):
    file: str
    inputs: list[str] = Field(description="The model's inputs, or earlier stages' outputs.")
    outputs: list[str]
    nodes: int
    weight_bytes: int
    activation_bytes: int = Field(description="The peak of one run, its inputs included.")
    cost: float = Field(description="Of one run, in flops with memory traffic included.")
    waiting_bytes: int = Field(
        description="Under the schedule: later micro-batches' values that wait for this stage."
    )
    peak_bytes: int = Field(description="Under the schedule: weights, activations and what waits.")


class WeightPlace(Record):
    name: str
    size_bytes: int
    stages: list[int] = Field(description="Each of them holds a copy.")


class MicroBatchSchedule(Record):
    """Fill and drain: stage `s` runs micro-batch `m` at tick `s + m`."""

    micro_batches: int = Field(description="Each is one run at the sizes optimized for.")
    ticks: int = Field(description="Each lasts as long as the costliest stage that runs in it.")
    bubble: float = Field(description="The share of the stages' time that they stand idle.")
    balanced_bubble: float = Field(description="What it would be with stages of equal cost.")
    summary: str


class Split(Record):
    stages: list[SplitStage]
    crossing_bytes: list[int] = Field(
        description="For each cut, the values that are made before it and read after it."
    )
    layout: list[WeightPlace] = Field(description="Which weight lives where.")
    schedule: MicroBatchSchedule
