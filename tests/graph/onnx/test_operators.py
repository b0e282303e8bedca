import numpy as np
import pytest

from lowtide.graph.onnx.operators import spelled_out


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij, jk -> ki", [(2, 3), (3, 4)]),
        ("kj,ji", [(2, 3), (3, 4)]),
        ("...ij,...jk", [(5, 6, 2, 3), (6, 3, 4)]),
        ("a...b,...b->...a", [(2, 6, 3), (5, 6, 3)]),
    ],
)
def test_a_spelled_out_equation_means_the_same(equation, shapes):
    operands = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    terms, result = spelled_out(equation, [len(shape) for shape in shapes])
    assert [len(term) for term in terms] == [len(shape) for shape in shapes]
    spelled = np.einsum(f"{','.join(terms)}->{result}", *operands)
    np.testing.assert_allclose(spelled, np.einsum(equation, *operands))
