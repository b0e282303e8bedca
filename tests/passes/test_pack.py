import math

from hypothesis import given
from hypothesis import strategies as st

from lowtide.graph.buffers import Buffer, BufferList
from lowtide.graph.plans import Plan
from lowtide.passes.pack import pack, pool
from tests.graph.examples import buffer_lists, overlaps, seeded

GROWING = BufferList.of(Buffer(str(at), at, at + 1, 10 + at) for at in range(20))


def packed(buffers, alignment=1, budget_bytes=None, deadline=math.inf):
    return pack(buffers, alignment=alignment, budget_bytes=budget_bytes, deadline=deadline)


def arena(buffers, offsets):
    return Plan((), buffers, offsets).arena_bytes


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
    assert arena(GROWING, packed(GROWING, deadline=-math.inf)) == 29


def test_a_loose_budget_still_gets_a_real_packing():
    assert arena(GROWING, packed(GROWING, budget_bytes=10**6)) == 29
