import numpy as np
import onnxruntime as ort
import pytest

from lowtide.contract.errors import BadInput, MissingDimensions
from lowtide.contract.options import Options
from lowtide.graph.onnx.files import save_model
from lowtide.graph.onnx.sizes import freeze, halved_sizes, is_dynamic, resolve_sizes
from tests.graph.textual import parse

PAIR = "float[batch, length] a, float[batch, length] b"


def taking(folder, inputs):
    return parse(folder, f"g ({inputs}) => (float[rows, columns] y) {{ y = Transpose(a) }}")


def shapes(sizes):
    return [info.shape for info in sizes.values()]


def resolved(model, sample=None, **options):
    return resolve_sizes(model, Options(**options), sample)


@pytest.mark.parametrize(
    "given",
    [
        {"dims": {"batch": 2, "length": 5}},
        {"shapes": {"a": "2x5"}},
        {"sample": {"a": np.ones((2, 5)), "b": np.ones((2, 5))}, "dims": {"batch": 2}},
    ],
)
def test_sizes_come_from_any_source(tmp_path, given):
    assert shapes(resolved(taking(tmp_path, PAIR), **given)) == [(2, 5), (2, 5)]


def test_one_name_may_stand_for_different_sizes(tmp_path):
    model = taking(tmp_path, PAIR)
    sizes = resolved(model, shapes={"a": "2x50", "b": "2x90"})
    assert shapes(sizes) == [(2, 50), (2, 90)]
    assert shapes(next(halved_sizes(model, sizes))) == [(2, 50), (2, 32)]


@pytest.mark.parametrize(
    ("inputs", "dimensions", "fix"),
    [
        (PAIR, ["batch", "length"], "--dim batch=8 --dim length=512, or --inputs sample.npz"),
        ("float[?, 3, -1] a", ["a[0]", "a[2]"], "--shape a=8x3x512"),
        ("float[] a", [], "a has no declared shape"),
    ],
)
def test_missing_dimensions_are_listed_with_the_fix(tmp_path, inputs, dimensions, fix):
    with pytest.raises(MissingDimensions, match=fix) as raised:
        resolved(taking(tmp_path, inputs))
    assert raised.value.dimensions == dimensions


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"dims": {"bacth": 1}}, "Did you mean batch"),
        ({"shapes": {"aa": "1x3"}}, "Did you mean a"),
        ({"shapes": {"a": "1x4"}}, r"takes \[batch, 3\]"),
        ({"shapes": {"a": "1x3x1"}}, r"takes \[batch, 3\]"),
        ({"shapes": {"a": "1x3"}, "dims": {"batch": 2}}, "sets batch to 2"),
        ({"shapes": {"a": "1x3"}, "sample": {"a": np.ones((2, 3))}}, r"sample it is \[2, 3\]"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(tmp_path, given, cause):
    with pytest.raises(BadInput, match=cause):
        resolved(taking(tmp_path, "float[batch, 3] a"), **given)


def test_freezing_fixes_a_clones_inputs_and_outputs(tmp_path):
    model = taking(tmp_path, PAIR)
    sizes = resolved(model, dims={"batch": 2, "length": 5})
    frozen = freeze(model, sizes)
    assert frozen.ir.graph.outputs[0].shape == [5, 2]
    assert (is_dynamic(model), is_dynamic(frozen)) == (True, False)
    assert list(halved_sizes(frozen, sizes)) == []


def test_a_frozen_model_still_loads_if_the_length_of_a_resizes_sizes_is_open(tmp_path):
    text = """g (float[] x, float[] like, int64[1] first) => (float[] y)
        <int64[1] first = {0}, int64[1] stop = {2}> {
        whole = Shape(like) sizes = Slice(whole, first, stop) y = Resize(x, , , sizes) }"""
    feeds = {"x": np.ones((2, 2), np.float32), "like": np.ones((4, 6), np.float32)}
    model = parse(tmp_path, text)
    path = save_model(freeze(model, resolved(model, feeds)), tmp_path / "frozen")
    assert ort.InferenceSession(path).run(None, feeds)[0].shape == (4, 6)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((1, 200), [(1, 96), (1, 32), (1, 16), (1, 8), (1, 4), (1, 2), (1, 1)]),
        ((2, 3), [(2, 2), (1, 2), (1, 1)]),
        ((4, 0), [(2, 0), (1, 0)]),
    ],
)
def test_the_longest_dimension_is_halved_first_in_every_input(tmp_path, given, expected):
    model = taking(tmp_path, PAIR)
    halved = halved_sizes(model, resolved(model, shapes={"a": given}))
    assert list(map(shapes, halved)) == [[shape, shape] for shape in expected]
