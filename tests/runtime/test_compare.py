import math

import numpy as np
import pytest

from lowtide.runtime.ort.compare import (
    BLOCK_ELEMENTS,
    holds_no_number,
    max_error,
    output_errors,
    tolerance,
)
from tests.graph.textual import parse

a = np.array


def test_blocks_give_the_error_of_the_whole():
    rng = np.random.default_rng(0)
    want = rng.normal(size=(3, BLOCK_ELEMENTS + 5))
    got = want + rng.normal(size=want.shape) * 1e-3
    assert max_error([want], [got]) == np.abs(want - got).max() / np.abs(want).max()


@pytest.mark.parametrize(
    ("dtype", "masks"),
    [
        ("f4", [-1e9]),
        ("f4", [-1e4]),
        ("f4", [1e9]),
        ("f4", [np.finfo("f4").min]),
        ("f4", [-1e4, -2e4, -1e9, -np.inf]),
        ("f2", [-65504]),
        ("f8", [np.finfo("f8").min]),
    ],
)
@pytest.mark.parametrize("repeats", [1, 500])
def test_masked_entries_set_no_scale_and_must_still_agree(dtype, masks, repeats):
    scores = np.random.default_rng(0).uniform(-3, 3, 100 + len(masks) * repeats)
    scores[0] = 4
    scores[100:] += np.repeat(masks, repeats)
    want = scores.astype(dtype)
    wrong, unmasked = want.copy(), want.copy()
    wrong[0], unmasked[100] = 5, 0

    assert max_error(want, wrong) == 0.25
    assert max_error(want, unmasked) == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_long_tail_keeps_its_scale(seed):
    rng = np.random.default_rng(seed)
    for want in (
        np.exp(4 * rng.normal(size=9999)),
        1e6 * rng.normal(size=999),
        rng.standard_cauchy(9999),
    ):
        rounded = want + 1e-7 * np.abs(want).max() * rng.normal(size=want.shape)
        assert max_error(want, rounded) < 1e-4


def test_a_spectrum_is_measured_against_its_peak():
    signal = 100 + np.random.default_rng(0).normal(size=4096) / 100
    exact, single = np.fft.rfft(signal).real, np.fft.rfft(signal.astype("f4")).real
    assert max_error(exact.astype("f4"), single) < 1e-6


def test_only_a_few_numbers_are_measured_against_their_usual_magnitude():
    def error(count):
        want = np.full(count, 1e-3)
        return output_errors({"y": want}, {"y": want + 1e-6}, {"y": 10.0})["y"]

    assert (error(1), error(100)) == pytest.approx((1e-6, 1e-3))


def test_one_number_among_nans_is_something_to_compare():
    output = np.full(BLOCK_ELEMENTS + 1, np.nan)
    assert holds_no_number(output)
    output[-1] = 0
    assert not any(map(holds_no_number, [output, a([]), a(["text"]), None]))


@pytest.mark.parametrize(
    ("expected", "actual", "error"),
    [
        ([a([1e6]), a([1.0])], [a([1e6]), a([1.5])], 0.5),
        ([a([np.inf, np.nan, 2])], [a([np.inf, np.nan, 3])], 0.5),
        ([a([np.inf])], [a([-np.inf])], math.inf),
        ([a([1.0])], [a([np.nan])], math.inf),
        ([a([np.nan, 1])], [a([1, np.nan])], math.inf),
        ([a([0.0])], [a([0.0])], 0),
        ([a([0.0])], [a([1.0])], math.inf),
        ([a([])], [a([])], 0),
        ([a([1.0])], [a([[1.0]])], math.inf),
        ([a([1.0])], [a([1.0], "f")], math.inf),
        ([a([1.0])], [], math.inf),
        ([a([100], "u1")], [a([101], "u1")], math.inf),
        ([a([10**18])], [a([10**18 + 1])], math.inf),
        ([a([2j])], [a([1j])], 0.5),
        ([a(True)], [a(False)], math.inf),
        ([a(["x"], object)], [a(["x"], object)], 0),
        ([a(["x"], object)], [a(["y"], object)], math.inf),
        ([[a([4.0])], None], [[a([3.0])], None], 0.25),
        ([[a([4.0])]], [a([[4.0]])], math.inf),
        ([[{1: 0.5, 2: 0.0}]], [[{2: 0.25, 1: 0.5}]], 0.5),
        ([[{1: 0.5}]], [[{2: 0.5}]], math.inf),
    ],
)
def test_errors(expected, actual, error):
    assert max_error(expected, actual) == error


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("g (float[1] x) => (float[1] y) { y = Neg(x) }", 1e-4),
        ("g (float16[1] x) => (float16[1] y) { y = Neg(x) }", 1e-2),
        ("g (float[1] x) => (float[1] y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }", 1e-2),
        (
            "g (float[1] x) => (float[1] y) <float16 w = {1}> { f = Cast<to=1>(w) y = Mul(x, f) }",
            1e-4,
        ),
    ],
)
def test_only_computing_in_half_precision_loosens_the_tolerance(tmp_path, text, allowed):
    assert tolerance(parse(tmp_path, text).ir) == allowed


def test_a_gradient_that_is_only_rounding_noise_is_measured_against_the_largest():
    def error(name, noise):
        large = {"w.grad": a([2.0])}
        return output_errors(large | {name: a([1e-9])}, large | {name: a([noise])}, {})[name]

    assert error("b.grad", -1e-9) == pytest.approx(1e-9)
    assert error("b.grad", 0.5) > 0.2
    assert error("y", -1e-9) == 2
