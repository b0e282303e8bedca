"""Which regions two models differ in. Nothing is run."""

import pytest

from lowtide.pipeline.onnx.verify.differences import Unfed, differences
from tests.graph.textual import env_of, parse

ORIGINAL = "a = Tanh(x)  b = Exp(a)  c = Softmax(b)  y = Add(a, c)"


def regions(folder, body):
    models = (
        parse(folder, f"g (float[40,30] x) => (float[40,30] y) {{ {each} }}")
        for each in (ORIGINAL, body)
    )
    return [
        (
            [value.name for value in pair.rewritten.ir.graph.inputs],
            [node.op_type for node in pair.original.ir.graph],
        )
        for pair in differences(*models, env_of)
    ]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("p = Tanh(x)  q = Exp(p)  r = Identity(q)  s = Softmax(r)  y = Add(p, s)", []),
        ("a = Tanh(x)  b = Exp(a)  c = Softmax(b)  again = Tanh(x)  y = Add(again, c)", []),
        ("a = Tanh(x)  b = Abs(a)  c = Softmax(b)  y = Add(a, c)", [(["a"], ["Exp"])]),
        ("a = Tanh(x)  b = Exp(a)  c = Softmax<axis=0>(b)  y = Add(a, c)", [(["b"], ["Softmax"])]),
        ("a = Tanh(x)  b = Exp(a)  c = Softmax(b)  y = Add(c, c)", [(["a", "c"], ["Add"])]),
        (
            "a = Tanh(x)  b = Exp(a)  c = Softmax(b)  s = Shape(a)  held = Reshape(x, s)"
            "  again = Tanh(held)  y = Add(again, c)",
            [(["x", "c"], ["Tanh", "Add"])],
        ),
    ],
    ids=["renamed", "repeated", "operator", "attribute", "wiring", "repeated behind a gate"],
)
def test_only_what_changed_is_a_region(tmp_path, body, expected):
    assert regions(tmp_path, body) == expected


def test_a_region_that_reads_a_sequence_cannot_be_fed(tmp_path):
    text = "g (seq(float[4]) x) => (float[4] y) {{ a = ConcatFromSequence<axis=0>(x)  y = {}(a) }}"
    models = (parse(tmp_path, text.format(operator)) for operator in ("Exp", "Abs"))
    assert list(differences(*models, lambda _: {})) == [Unfed("Exp_0")]
