"""The algebra of sizes, against Python's integers."""

import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lowtide.graph.onnx.symbolic.dims import (
    Symbol,
    Undecided,
    dim_of,
    floor_div,
    is_nonnegative,
    quotient,
    substituted,
)

SYMBOLS = {"a": Symbol("size", "a"), "b": Symbol("size", "b"), "k": Symbol("entry", "k")}
A, B, K = map(dim_of, SYMBOLS.values())

trees = st.recursive(
    st.integers(-4, 9) | st.sampled_from(list(SYMBOLS)),
    lambda inner: (
        st.tuples(st.sampled_from([operator.add, operator.sub, operator.mul]), inner, inner)
        | st.tuples(st.just(operator.floordiv), inner, st.integers(1, 6))
    ),
    max_leaves=7,
)
points = st.fixed_dictionaries(
    {"a": st.integers(0, 9), "b": st.integers(0, 9), "k": st.integers(-9, 9)}
)


def folded(tree, leaves, divide=operator.floordiv):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    function = divide if tree[0] is operator.floordiv else tree[0]
    return function(*(folded(each, leaves, divide) for each in tree[1:]))


def symbolic(tree):
    return folded(tree, {"a": A, "b": B, "k": K}, floor_div)


@given(trees, points)
def test_a_size_has_the_value_of_the_arithmetic_that_made_it(tree, point):
    dim, number = symbolic(tree), folded(tree, point)
    assert substituted(dim, lambda symbol: point[symbol.value]) == number
    assert number >= 0 or not is_nonnegative(dim)
    positive = {symbol for name, symbol in SYMBOLS.items() if point[name] > 0}
    assert number >= 0 or not is_nonnegative(dim, positive)


@given(trees, trees)
def test_a_product_divides_by_its_factor(left, right):
    a, b = symbolic(left), symbolic(right)
    assert quotient(a * b, b) == (None if b == 0 else a)


def test_equal_sizes_have_one_form():
    assert (A + B) * (A - B) == A * A - B * B
    assert floor_div(floor_div(A + 1, 2) + 1, 2) == floor_div(A + 3, 4)
    assert floor_div(6 * A + 4, 4) == floor_div(A, 2) + A + 1
    assert A - A == 0


def test_a_size_that_is_squared_again_and_again_is_given_up():
    def square_often(dim):
        for _ in range(100):
            dim *= dim

    with pytest.raises(Undecided):
        square_often(A + B)
