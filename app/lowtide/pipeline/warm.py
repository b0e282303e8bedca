"""`python -m lowtide.pipeline.warm` compiles the solvers, so that no job has to."""

import numpy as np

from lowtide.passes.order import warm_up_ordering
from lowtide.passes.pack import warm_up_packing
from lowtide.passes.recompute import warm_up_recomputation
from lowtide.solvers.buffer_reuse import find_reuses


def warm_up() -> None:
    """Compile every solver, or load it from the cache."""
    warm_up_ordering()
    warm_up_recomputation()
    warm_up_packing(constrained=True)
    find_reuses(*np.ones((3, 1), dtype=np.int64))


if __name__ == "__main__":
    warm_up()
