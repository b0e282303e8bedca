import random
from functools import partial

import numpy as np
import pytest
from hypothesis import given

from lowtide.graph.buffers import Buffer, BufferList
from lowtide.solvers.effort import Effort
from lowtide.solvers.packing.greedy import first_packing, other_packings, skyline
from lowtide.solvers.packing.local_search import local_search
from lowtide.solvers.packing.portfolio import smallest_arena, split
from lowtide.solvers.packing.problem import Problem, arena_bytes, load_bytes
from tests.graph.examples import buffer_lists, overlaps, seeded

some_buffers = buffer_lists().filter(lambda buffers: buffers.occupying.any())


def posed(rows):
    buffers = BufferList.of(
        sorted((b for b in rows if b.size and b.lower < b.upper), key=lambda b: b[1:])
    )
    return buffers, Problem.in_sections(buffers.lower, buffers.upper, buffers.size)


def cut_rectangle(rng, pieces, steps, size, first_step=0):
    """Buffers that fill `size` bytes exactly."""
    parts = [(first_step, first_step + steps, size)]
    while len(parts) < pieces:
        lower, upper, size = parts.pop(rng.randrange(len(parts)))
        if upper - lower > 1 and rng.random() < 0.5:
            at = rng.randrange(lower + 1, upper)
            parts += [(lower, at, size), (at, upper, size)]
        else:
            at = rng.randrange(size)
            parts += [(lower, upper, part) for part in (at, size - at) if part]
    return [Buffer(f"{first_step}.{n}", *part) for n, part in enumerate(parts)]


@pytest.mark.slow
@seeded
@given(some_buffers)
def test_every_greedy_entrant_packs_validly(rows):
    buffers, problem = posed(rows)
    for offsets in (first_packing(problem), *other_packings(problem, Effort())):
        assert not overlaps(buffers, offsets)


def test_stretches_split_again_above_a_buffer_that_spans_them():
    spans = [(0, 6), (0, 2), (1, 3), (3, 5), (4, 6), (6, 7)]
    _, problem = posed(Buffer(str(n), *span, 10 + n) for n, span in enumerate(spans))
    stretches = split(problem)
    assert stretches.rest.size.tolist() == [11, 12, 13, 14]
    assert (stretches.starts.tolist(), stretches.floors.tolist()) == ([0, 2, 4], [10, 10])


def test_local_search_lowers_a_greedy_packing():
    rng = random.Random(0)
    starts = (rng.randrange(50) for _ in range(150))
    buffers, problem = posed(
        Buffer(str(n), at, at + rng.randint(1, 15), rng.randint(1, 99))
        for n, at in enumerate(starts)
    )
    height = partial(arena_bytes, problem.size)
    start = first_packing(problem)
    offsets = local_search(problem, partial(skyline, problem), start, 0, Effort(iterations=20_000))
    assert not overlaps(buffers, offsets)
    assert height(offsets) < height(start)


def test_perfect_packings_in_a_row_under_a_long_buffer_are_all_found():
    rng = random.Random(3)
    layers = [b for n in range(6) for b in cut_rectangle(rng, 40, 30, 1000, first_step=30 * n)]
    buffers, problem = posed([*layers, Buffer("long", 0, 180, 24)])
    offsets, least_bytes = smallest_arena(problem, 0, Effort(iterations=1_000_000))
    assert not overlaps(buffers, offsets)
    assert arena_bytes(problem.size, offsets) == least_bytes == np.max(load_bytes(problem)) == 1024
