import numpy as np
import pytest

from lowtide.contract.errors import BadOption, MissingDimensions
from lowtide.contract.options import Options
from lowtide.graph.onnx.samples import generate_sample
from lowtide.graph.onnx.sizes import resolve_sizes
from tests.graph.dynamic_models import fused_decoder, plain_decoder, strided_network
from tests.graph.textual import parse, run


def shapes(model, **dims):
    return [info.shape for info in resolve_sizes(model, Options(dims=dims), None).values()]


def asked(model, **dims):
    with pytest.raises(MissingDimensions) as raised:
        shapes(model, **dims)
    return raised.value.dimensions


def answer(model, **dims):
    sample = generate_sample(model, resolve_sizes(model, Options(dims=dims), None), seed=0)
    return sample, run(model, sample)


def pair(folder, a, b, nodes="y = Neg(a)"):
    return parse(folder, f"g (float[{a}] a, float[{b}] b) => (float[] y) {{ {nodes} }}")


@pytest.mark.parametrize(
    ("name", "size"), [("n + m", 13), ("2*n - 1", 19), ("n//4", 2), ("floor(n/2 + 1)", 6)]
)
def test_a_declared_expression_is_worked_out(tmp_path, name, size):
    model = pair(tmp_path, "n, m", f'"{name}"')
    assert asked(model) == ["n", "m"]
    assert shapes(model, n=10, m=3)[1] == (size,)


@pytest.mark.parametrize("name", ["n + k", "batch-size", "n**n", "n//0", "p2o.Dim.0", "7"])
def test_any_other_text_is_a_name(tmp_path, name):
    assert asked(pair(tmp_path, "n", f'"{name}"'), n=1) == [name]


def test_a_derived_size_is_not_negative(tmp_path):
    with pytest.raises(BadOption, match="Give larger ones"):
        shapes(pair(tmp_path, "n", '"n - 5"'), n=3)


@pytest.mark.parametrize(
    ("nodes", "free", "expected"),
    [
        ("y = Add(a, b)", {}, (4, 6)),
        ("y = MatMul(a, b)", {"q": 9}, (6, 9)),
        ("y = Concat <axis = 0> (a, b)", {"p": 9}, (9, 6)),
        ("twice = Concat <axis = 1> (a, a) y = Mul(twice, b)", {}, (4, 12)),
    ],
)
def test_the_graph_ties_dimensions(tmp_path, nodes, free, expected):
    model = pair(tmp_path, "n, m", "p, q", nodes)
    assert asked(model) == ["n", "m", *free]
    assert shapes(model, n=4, m=6, **free)[1] == expected


def test_given_sizes_overrule_a_tie_and_may_be_on_either_side(tmp_path):
    model = pair(tmp_path, "n, m", "p, q", "y = Add(a, b)")
    assert shapes(model, p=1, n="1..4", q=6) == [(4, 6), (1, 6)]


def test_the_end_of_a_table_is_no_tie(tmp_path):
    text = """g (float[n] x) => (float[n] y) <float[3] table = {1, 2, 3}, int64[1] zero = {0}> {
        length = Shape(x) some = Slice(table, zero, length) y = Add(x, some) }"""
    assert asked(parse(tmp_path, text)) == ["n"]


@pytest.mark.parametrize("total", ["total", "t", "past + 1", "past + sequence", "sequence", "past"])
def test_a_decoders_mask_covers_its_past_and_its_tokens(tmp_path, total):
    model = plain_decoder(tmp_path, total=total)
    assert asked(model) == ["sequence"]
    assert shapes(model, sequence=5) == [(1, 5), (1, 5), (1, 5), (1, 0, 2)]
    sample, (_, grown) = answer(model, batch=2, sequence=3, past="0..4")
    assert grown.shape == (2, 7, 2)
    assert sample["position_ids"].tolist() == [[4, 5, 6]] * 2
    assert np.all(sample["attention_mask"])


def test_a_total_may_be_given_for_the_past_but_has_no_range_of_its_own(tmp_path):
    model = plain_decoder(tmp_path)
    assert shapes(model, sequence=2, total=9)[3] == (1, 7, 2)
    with pytest.raises(BadOption, match="total follows from past and sequence"):
        shapes(model, sequence=2, past=3, total="1..9")


def test_fused_attention_gives_the_head_size(tmp_path):
    _, (_, keys, _) = answer(fused_decoder(tmp_path), sequence=3, past=4)
    assert keys.shape == (1, 1, 7, 16)


def test_fused_attention_takes_a_batch_of_prompts_only_without_a_past(tmp_path):
    _, (_, keys, _) = answer(fused_decoder(tmp_path), batch=2, sequence=3, past="0..4")
    assert keys.shape == (2, 1, 3, 16)


def test_a_range_ends_at_a_size_that_the_model_takes(tmp_path):
    assert shapes(strided_network(tmp_path), n="1..3", w="1..101") == [(3, 1, 96)]


def test_a_concatenation_alone_is_no_cache(tmp_path):
    model = pair(tmp_path, "1, n, 2", "1, m, 2", "c = Neg(b) y = Concat <axis = 1> (a, c)")
    assert asked(model) == ["n", "m"]
