"""Random numbers whose whole state is one array, so that threads repeat their results."""

import numpy as np
from numpy.typing import NDArray

from lowtide.solvers.compiling import inner

Dice = NDArray[np.uint64]


def dice_for(*seeds: int) -> Dice:
    return np.random.SeedSequence(seeds).generate_state(1, np.uint64).astype(np.uint64)


@inner
def uniform(dice: Dice) -> float:
    """In [0, 1): the top bits of a 64-bit linear congruential generator."""
    dice[0] = dice[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(dice[0] >> np.uint64(11)) * 2.0**-53


@inner
def below(dice: Dice, limit: int) -> int:
    return int(uniform(dice) * limit)
