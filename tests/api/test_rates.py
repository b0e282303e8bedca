from contextlib import suppress

from lowtide.api.rates import RateLimiter
from lowtide.store.errors import OverLimit


def admitted(moments, per_second):
    limiter, count = RateLimiter(per_second, iter(moments).__next__), 0
    for _ in moments:
        with suppress(OverLimit):
            limiter.admit("ada")
            count += 1
    return count


def test_a_flood_gets_the_rate_and_one_burst():
    assert admitted([tick / 1024 for tick in range(10 * 1024 + 1)], 64) == 10 * 64 + 64


def test_a_long_pause_saves_up_one_second_only():
    assert admitted([0] + [3600] * 100, 8) == 1 + 8
