"""A fill-and-drain schedule for inference, after GPipe's forward pass.

The stages move in step: stage `s` runs micro-batch `m` at tick `s + m`. So no queue grows in front
of a slow stage, and only a value that skips stages has to wait.
"""

import math
from collections.abc import Sequence

from lowtide.contract.split import MicroBatchSchedule

_MICRO_BATCHES_PER_STAGE = 4


def fill_and_drain(costs: Sequence[float]) -> MicroBatchSchedule:
    stages = len(costs)
    count = _MICRO_BATCHES_PER_STAGE * stages
    ticks = count + stages - 1
    elapsed = math.fsum(max(costs[max(tick - count + 1, 0) : tick + 1]) for tick in range(ticks))
    balanced = (stages - 1) / ticks
    bubble = 1 - count * math.fsum(costs) / (stages * elapsed) if elapsed else balanced
    return MicroBatchSchedule(
        micro_batches=count,
        ticks=ticks,
        bubble=bubble,
        balanced_bubble=balanced,
        summary=(
            f"{count} micro-batches of the given sizes fill and drain the pipeline in {ticks} "
            f"ticks. {_MICRO_BATCHES_PER_STAGE} for each stage keep the bubble of equally costly "
            f"stages under a fifth, here {balanced:.0%}. At these stages' costs it is {bubble:.0%}."
        ),
    )


def waiting_copies(maker: int, reader: int) -> int:
    """How many micro-batches' copies of a value are under way between these two stages."""
    return reader - maker - 1
