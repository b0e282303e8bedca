from itertools import combinations, pairwise

import numpy as np
import pytest

from lowtide.solvers.dataflow import starts_of
from lowtide.solvers.partition import Chain, best_bounds, held_bytes

pytestmark = pytest.mark.slow


def chain_of(steps, blocks, crossing):
    """A block is its size, its life, and the steps that touch it."""
    rows = [[] for _ in range(steps)]
    for number, (_, _, touchers) in enumerate(blocks):
        for step in touchers:
            rows[step].append(number)
    columns = zip(*((life.start, life.stop, size) for size, life, _ in blocks), strict=True)
    return Chain(*starts_of(rows), *map(np.array, columns), np.array(crossing), np.ones(steps))


def random_block(random, steps):
    touchers = set(random.integers(0, steps, random.integers(1, 4)).tolist())
    is_weight = random.random() < 0.4
    life = range(steps) if is_weight else range(min(touchers), max(touchers) + 1)
    return int(random.choice([0, 1, 2, 3, 8, 40])), life, touchers


def held(blocks, start, end):
    own = [(size, life) for size, life, touchers in blocks if touchers & set(range(start, end))]
    return max(sum(size for size, life in own if step in life) for step in range(start, end))


def rank(blocks, crossing, bounds):
    largest = max(held(blocks, start, end) for start, end in pairwise(bounds))
    return largest, sum(crossing[at] for at in bounds[1:-1])


def test_no_cut_beats_the_one_that_is_found():
    random = np.random.default_rng(0)
    for _ in range(250):
        steps = int(random.integers(2, 10))
        stages = int(random.integers(1, steps + 1))
        blocks = [random_block(random, steps) for _ in range(random.integers(1, 12))]
        crossing = random.integers(0, 9, steps + 1).tolist()
        chain = chain_of(steps, blocks, crossing)
        bounds = best_bounds(chain, stages)
        every = [[0, *cuts, steps] for cuts in combinations(range(1, steps), stages - 1)]
        assert bounds in every
        assert rank(blocks, crossing, bounds) == min(rank(blocks, crossing, b) for b in every)
        assert all(held_bytes(chain, *each) == held(blocks, *each) for each in pairwise(bounds))


def test_twenty_thousand_like_steps_are_shared_evenly():
    steps = 20_000
    blocks = [(1000, range(steps), {step}) for step in range(steps)]
    assert best_bounds(chain_of(steps, blocks, [1] * (steps + 1)), 8) == [*range(0, 20_001, 2500)]


def test_equally_good_cuts_share_the_work():
    blocks = [(100, range(9), {0})]
    assert best_bounds(chain_of(9, blocks, [1] * 10), 3) == [0, 3, 6, 9]
