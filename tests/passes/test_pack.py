import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.graph.buffers import Buffer, BufferList, Constraints
from lowtide.graph.plans import Plan, validate
from lowtide.passes.pack import pack, pool
from lowtide.solvers.effort import NEVER, Deadline, Effort
from tests.graph.constrained import clashes, constrained_list, smallest_by_brute_force
from tests.graph.examples import buffer_lists, overlaps, seeded

GROWING = BufferList.of(Buffer(str(at), at, at + 1, 10 + at) for at in range(20))


def packed(buffers, alignment=1, budget_bytes=None, deadline=NEVER):
    effort = Effort(deadline, iterations=2000)
    return pack(buffers, alignment=alignment, budget_bytes=budget_bytes, effort=effort).offsets


def arena(buffers, offsets):
    return Plan((), buffers, offsets).arena_bytes


@pytest.mark.slow
@seeded
@given(buffer_lists(), st.sampled_from([1, 3, 64]))
def test_packings_are_valid_aligned_and_no_worse_than_the_pool(buffers, alignment):
    best, baseline = packed(buffers, alignment), pool(buffers, alignment=alignment)
    for offsets in (best, baseline):
        assert not overlaps(buffers, offsets)
        assert all(offset >= 0 and offset % alignment == 0 for offset in offsets)
    assert arena(buffers, best) <= arena(buffers, baseline)


@seeded
@given(buffer_lists())
def test_the_order_of_rows_does_not_matter(buffers):
    backwards = BufferList.of(list(buffers)[::-1])
    assert arena(buffers, packed(buffers)) == arena(backwards, packed(backwards))


def test_the_pool_reuses_only_equal_sizes():
    buffers = BufferList.of([Buffer("a", 0, 1, 8), Buffer("b", 1, 2, 4), Buffer("c", 1, 2, 8)])
    offsets = pool(buffers, alignment=1)
    assert offsets[0] == offsets[2]
    assert arena(GROWING, pool(GROWING, alignment=1)) == sum(GROWING.size)


def test_bytes_are_reused_across_sizes_even_with_no_time_left():
    assert arena(GROWING, packed(GROWING, deadline=Deadline(0))) == 29


def test_a_loose_budget_still_gets_a_real_packing():
    assert arena(GROWING, packed(GROWING, budget_bytes=10**6)) == 29


def solved(buffers, alignment=1, budget_bytes=None, **effort):
    effort = Effort(**{"iterations": 200_000} | effort)
    found = pack(buffers, alignment=alignment, budget_bytes=budget_bytes, effort=effort)
    validate(Plan((), buffers, found.offsets), alignment)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    "kinds", ["", "alignment", "fixed", "gaps", "alignment fixed gaps", "alignment fixed windows"]
)
def test_the_arena_and_its_bound_agree_with_brute_force(kinds):
    rng = random.Random(kinds)
    for _ in range(60):
        buffers, alignment = constrained_list(rng, rng.randint(1, 6), kinds), rng.choice((1, 1, 2))
        optimum = smallest_by_brute_force(buffers, alignment)
        offsets, least_bytes = solved(buffers, alignment, iterations=20_000)
        assert not clashes(buffers, offsets)
        assert not clashes(buffers, pool(buffers, alignment=alignment))
        assert least_bytes <= optimum <= arena(buffers, offsets)
        assert "windows" in kinds or least_bytes == arena(buffers, offsets)


@pytest.mark.parametrize("deadline", [Deadline(0), NEVER])
def test_longer_lists_keep_every_constraint_with_or_without_time(deadline):
    rng = random.Random(1)
    for count in (20, 40, 80):
        buffers = constrained_list(rng, count, "alignment fixed gaps windows")
        assert not clashes(buffers, solved(buffers, deadline=deadline, iterations=2000).offsets)


def test_padding_above_the_top_buffer_makes_no_false_proof():
    buffers = BufferList.of([Buffer("a", 0, 1, 1), Buffer("b", 0, 1, 63), Buffer("c", 0, 1, 64)])
    offsets, least_bytes = solved(buffers, alignment=64, budget_bytes=129)
    assert arena(buffers, offsets) == least_bytes == 129


def tangle(seed, count=300):
    rng = random.Random(seed)
    starts = (rng.randrange(60) for _ in range(count))
    return BufferList.of(
        Buffer(str(n), at, at + rng.randint(1, 20), rng.randint(1, 99))
        for n, at in enumerate(starts)
    )


def test_running_out_of_time_proves_nothing():
    buffers = tangle(0)
    offsets, least_bytes = solved(buffers, deadline=Deadline(0))
    assert least_bytes == Plan((), buffers, offsets).peak_bytes < arena(buffers, offsets)


def test_a_valid_hint_is_never_beaten_and_a_wrong_one_is_ignored():
    buffers = tangle(1)
    good = solved(buffers, iterations=20_000).offsets
    hasty = arena(buffers, solved(buffers, deadline=Deadline(0)).offsets)
    assert arena(buffers, good) < hasty
    for hint, expected in ((good, arena(buffers, good)), (good // 2, hasty)):
        asked = Constraints(np.ones_like(hint), np.full_like(hint, -1), hint, {})
        hinted = replace(buffers, constraints=asked)
        assert arena(buffers, solved(hinted, deadline=Deadline(0)).offsets) == expected


def test_a_seed_and_iterations_repeat_on_any_number_of_cores():
    one, two = (solved(tangle(2), cores=cores, iterations=10_000).offsets for cores in (1, 2))
    assert one.tolist() == two.tolist()
