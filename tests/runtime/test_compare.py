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
        ([a([100], "u1")], [a([101], "u1")], 0.01),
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
        return output_errors(large | {name: a([1e-9])}, large | {name: a([noise])})[name]

    assert error("b.grad", -1e-9) == pytest.approx(1e-9)
    assert error("b.grad", 0.5) > 0.2
    assert error("y", -1e-9) == 2
