"""The exact packer against brute force, and on packings that are known to be perfect."""

import random
from itertools import combinations, permutations

import numpy as np
import pytest

from lowtide.solvers.effort import Deadline, Effort
from lowtide.solvers.packing.exact.restarts import tighten
from lowtide.solvers.packing.problem import Problem


def solve(rows, enough_bytes=0, **effort):
    """The arena and the proven bound, starting from every buffer on top of the one before."""
    rows = sorted(rows)
    problem = Problem.in_sections(*(np.array(column) for column in zip(*rows, strict=True)))
    stacked = np.cumsum(problem.size) - problem.size
    found = tighten(problem, stacked, enough_bytes, Effort(**{"iterations": 10**6} | effort))
    placed = [(*row, offset) for row, offset in zip(rows, found.offsets.tolist(), strict=True)]
    for (a, b, size, at), (c, d, other, there) in combinations(placed, 2):
        assert b <= c or d <= a or at + size <= there or there + other <= at
    assert min(found.offsets) >= 0
    return max(size + at for _, _, size, at in placed), found.least_bytes


def smallest_arena(rows):
    """Some order of dropping the buffers onto each other gives every tight packing."""
    best = sum(size for *_, size in rows)
    for order in permutations(rows):
        floor = [0] * max(upper for _, upper, _ in rows)
        for lower, upper, size in order:
            floor[lower:upper] = [max(floor[lower:upper]) + size] * (upper - lower)
        best = min(best, max(floor))
    return best


def load(rows):
    return max(sum(size for a, b, size in rows if a <= step < b) for step, _, _ in rows)


# No packing of these reaches their load of 4.
STUBBORN = [(0, 1, 2), (0, 2, 2), (1, 3, 1), (1, 4, 1), (2, 4, 1), (2, 3, 1), (3, 5, 2), (4, 5, 2)]


def cut_rectangle(pieces, seed):
    """Straight cuts and pinwheels of 1000 steps by 1024 bytes."""
    rng, rows = random.Random(seed), [(0, 1000, 1024)]
    while len(rows) < pieces:
        a, b, size = rows.pop(rng.randrange(len(rows)))
        if b - a < 3 or size < 3:
            rows.append((a, b, size))
            continue
        (x, y), (u, v) = (sorted(rng.sample(range(*span), 2)) for span in [(a + 1, b), (1, size)])
        pinwheel = [(a, y, u), (y, b, v), (x, b, size - v), (a, x, size - u), (x, y, v - u)]
        rows += rng.choice([[(a, x, size), (x, b, size)], [(a, b, u), (a, b, size - u)], pinwheel])
    return rows


@pytest.mark.slow
def test_small_instances_get_the_optimum_and_its_proof():
    rng, above_load = random.Random(0), 0
    for _ in range(60):
        rows = [(a, b, max(1, 3 * size + rng.randint(-1, 1))) for a, b, size in STUBBORN]
        rows.pop(rng.choice((2, 3, 4, 5)))
        best = smallest_arena(rows)
        assert solve(rows) == (best, best)
        above_load += best > load(rows)
    assert above_load


@pytest.mark.slow
def test_a_budget_below_the_optimum_is_proven_out_of_reach():
    best = smallest_arena(STUBBORN)
    assert best > load(STUBBORN)
    assert solve(STUBBORN, enough_bytes=best - 1) == (best, best)


@pytest.mark.parametrize("seed", range(6))
def test_a_cut_rectangle_is_put_together_again(seed):
    assert solve(cut_rectangle(200, seed)) == (1024, 1024)


def test_running_out_of_effort_proves_nothing():
    arena, least = solve(cut_rectangle(200, 0), iterations=1, deadline=Deadline(0))
    assert arena > least == 1024


def test_a_seed_and_iterations_repeat_on_any_number_of_cores():
    rows = cut_rectangle(300, 1)
    assert solve(rows, iterations=900, cores=1) == solve(rows, iterations=900, cores=2)
