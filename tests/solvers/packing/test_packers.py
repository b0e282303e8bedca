import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.graph.buffers import BufferList
from lowtide.solvers.effort import NEVER, Deadline
from lowtide.solvers.packing.greedy import best_fit, skyline
from lowtide.solvers.packing.problem import Problem
from tests.graph.examples import buffer_lists, overlaps, seeded

packers = pytest.mark.parametrize("packer", [best_fit, skyline])


@pytest.mark.slow
@packers
@seeded
@given(buffer_lists().filter(lambda buffers: buffers.occupying.any()), st.data())
def test_any_order_gives_a_valid_packing(packer, buffers, data):
    real = (b for b in buffers if b.size and b.lower < b.upper)
    buffers = BufferList.of(sorted(real, key=lambda b: b.lower))
    problem = Problem.in_sections(buffers.lower, buffers.upper, buffers.size)
    order = np.array(data.draw(st.permutations(range(len(buffers)))))
    offsets = packer(problem, order, 2**40, NEVER)
    assert not overlaps(buffers, offsets)
    assert packer(problem, order, int((offsets + buffers.size).max()), NEVER) is None


def test_best_fit_takes_the_tightest_gap():
    lower, upper, size = np.array([[0, 0, 0, 0, 1], [1, 2, 1, 2, 2], [5, 1, 3, 1, 3]])
    offsets = best_fit(Problem(lower, upper, size), np.arange(5), 99, NEVER)
    assert offsets.tolist() == [0, 5, 6, 9, 6]


@packers
def test_a_packer_gives_up_at_its_deadline(packer):
    steps = np.arange(3000)
    assert packer(Problem(steps, steps + 2, steps + 1), steps, 2**40, Deadline(0)) is None
