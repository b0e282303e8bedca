"""A random number generator whose state is one array, so each thread's results are repeatable."""

import numpy as np
from numpy.typing import NDArray

from lowtide.solvers.jit import inner

Rng = NDArray[np.uint64]


def seeded_rng(*seeds: int) -> Rng:
    return np.random.SeedSequence(seeds).generate_state(1, np.uint64).astype(np.uint64)


@inner
def uniform(rng: Rng) -> float:
    """In [0, 1): the top bits of a 64-bit linear congruential generator."""
    rng[0] = rng[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return float(rng[0] >> np.uint64(11)) * 2.0**-53


@inner
def randrange(rng: Rng, limit: int) -> int:
    return int(uniform(rng) * limit)
