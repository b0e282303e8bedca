"""The problem: steps in a fixed order, and the blocks of memory that each of them touches."""

from typing import NamedTuple

import numpy as np

from lowtide.solvers.compiling import Floats, Ints


class Chain(NamedTuple):
    """A stage is a run of steps. It holds the blocks that they touch, each while that is live.

    A block is live whenever a step touches it, and a weight is a block that is always live. So a
    stage never holds less for having one more step, at either end. A step may last several moments.
    """

    touch_start: Ints
    """Step `s` touches the blocks `touches[touch_start[s] : touch_start[s + 1]]`."""
    touches: Ints
    lower: Ints
    upper: Ints
    """A block is live from the moment `lower` until just before `upper`."""
    size_bytes: Ints
    crossing_bytes: Ints
    """What passes a cut just before each step, and after the last one."""
    cost: Floats


def held_bytes(chain: Chain, start: int, end: int) -> int:
    """The most that the stage of the steps from `start` until before `end` holds at once."""
    blocks = np.unique(chain.touches[chain.touch_start[start] : chain.touch_start[end]])
    moments = np.concatenate([chain.upper[blocks], chain.lower[blocks]])
    changes = np.concatenate([-chain.size_bytes[blocks], chain.size_bytes[blocks]])
    return int(changes[np.argsort(moments, kind="stable")].cumsum().max(initial=0))
