import random
from itertools import cycle

import pytest

from lowtide.runtime.ort.latency import paired_ratio


class Scripted:
    def __init__(self, seconds):
        self.seconds, self.runs = cycle(seconds), 0

    def __call__(self):
        self.runs += 1
        return next(self.seconds)


def test_three_pairs_run_after_a_first_that_does_not_count_even_with_no_time():
    candidate = Scripted([50, 2, 3, 4])
    ratio = paired_ratio(candidate, Scripted([1]), seconds=0)
    assert (ratio.low, ratio.median, ratio.high) == pytest.approx((2, 3, 4))
    assert candidate.runs == 1 + 3


@pytest.mark.parametrize(("seconds", "runs"), [([2], 3), ([0.5], 3), ([1.05], 6), ([1, 1.2], 400)])
def test_a_closer_call_takes_more_runs(seconds, runs):
    candidate = Scripted(seconds)
    paired_ratio(candidate, Scripted([1]), seconds=600, threshold=1.1)
    assert candidate.runs == 1 + runs


def test_the_interval_usually_holds_the_true_ratio():
    rng = random.Random(0)

    def noisy(scale):
        return Scripted([scale * rng.lognormvariate(0, 0.3) for _ in range(400)])

    ratios = [paired_ratio(noisy(1.5), noisy(1), seconds=600) for _ in range(100)]
    assert sum(ratio.low <= 1.5 <= ratio.high for ratio in ratios) >= 90
    assert all(ratio.high / ratio.low < 1.25 for ratio in ratios)


def test_a_run_too_short_for_the_clock_divides_nothing_by_zero():
    assert paired_ratio(Scripted([0]), Scripted([0]), seconds=0).median == 1
