"""A converted model is held to onnxruntime on the file as it was written, or else to numpy."""

import numpy as np
import onnx
import onnxruntime
import pytest

from lowtide.graph.onnx.conversion import NotConvertible, upgraded, with_modern_broadcasting
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.tensor_info import TensorInfo
from tests.graph.textual import run, write

X = np.random.default_rng(0).standard_normal((2, 4, 7, 10), np.float32)


def scaled(operator, mode, *scales):
    listed = ", ".join(map(str, scales))
    return f'k = Constant<value=float[4] {{1, 1, {listed}}}>() y = {operator}<mode="{mode}">(x, k)'


WINDOW = "kernel_shape=[3,3], strides=[2,2]"
KERNEL = "w = Slice<starts=[0,0], ends=[3,2], axes=[2,3]>(x) "
OLD = [
    *(
        (10, scaled("Resize", m, *s))
        for m in ("nearest", "linear")
        for s in [(0.75, 0.6), (1.5, 2.3), (0.6, 1.7), (0.6, 1.09)]
    ),
    *((9, scaled("Upsample", mode, 1.5, 2.3)) for mode in ("nearest", "linear")),
    (10, "k = Constant<value=float[4] {1, 1, 0.7, 1.6}>() s = Abs(k) y = Resize(x, s)"),
    (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)'),
    *(
        (11, f"y = {name}{axis}(x)")
        for name in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis=-2>", "<axis=3>", "<axis=0>")
    ),
    (7, f"y = AveragePool<{WINDOW}, pads=[1,1,1,1]>(x)"),
    (10, f"y = AveragePool<{WINDOW}, pads=[1,0,1,0], ceil_mode=1, count_include_pad=1>(x)"),
    (7, f'y = MaxPool<{WINDOW}, auto_pad="SAME_LOWER">(x)'),
    (10, f"y = MaxPool<{WINDOW}, ceil_mode=1, dilations=[2,1]>(x)"),
    (7, f'y = LpPool<{WINDOW}, p=3, auto_pad="SAME_UPPER">(x)'),
    (9, KERNEL + 'y = Conv<strides=[2,3], auto_pad="SAME_UPPER">(x, w)'),
    (
        9,
        KERNEL
        + "v = Transpose<perm=[1,0,2,3]>(w) "
        + 'y = ConvTranspose<strides=[2,3], auto_pad="SAME_UPPER">(x, v)',
    ),
    (
        10,
        "b = Constant<value=float[1,4] {1, 1, 6, 5}>() i = Constant<value=int64[1] {1}>() "
        "y = RoiAlign<output_height=2, output_width=3>(x, b, i)",
    ),
    (10, 'y = Pad<pads=[0,0,1,2,0,0,3,0], mode="reflect">(x)'),
    (10, "y = Pad<pads=[0,0,1,2,0,0,-3,0], value=2.0>(x)"),
    (10, "y = Clip<max=0.5>(x)"),
    (9, "y, i = TopK<k=3, axis=2>(x)"),
    (9, "s = Sign(x) a = Abs(s) i = Cast<to=7>(a) t = Scatter<axis=2>(x, i, s) y = Neg(t)"),
    (9, "s = Sign(x) a = Abs(s) i = Cast<to=7>(a) y = Scatter<axis=2>(x, i, s)"),
    (7, "a, y = Split<axis=3, split=[3,7]>(x)"),
    (7, "u = Unsqueeze<axes=[0,2]>(x) r = ReduceSum<axes=[3]>(u) y = Squeeze(r)"),
    (7, "y, mask = Dropout<ratio=0.3>(x)"),
    (7, "y = DepthToSpace<blocksize=2>(x)"),
    (7, "v = Constant<value=float[4] {1, 2, 3, 4}>() y = BatchNormalization(x, v, v, v, v)"),
]


def declared(body, inputs="float[2,4,h,w] x"):
    return f"g ({inputs}) => (float[?,?,?,?] y) {{ {body} }}"


def answer(path, feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)[0]


@pytest.mark.parametrize("target", [11, 16])
@pytest.mark.parametrize(("opset", "body"), OLD)
def test_an_upgrade_keeps_the_answers(tmp_path, opset, body, target):
    path = write(tmp_path, declared(body), opset=opset)
    converted = upgraded(load_model(path), target)

    assert [value.name for value in converted.ir.graph.outputs] == ["y"]
    np.testing.assert_allclose(run(converted, {"x": X})[0], answer(path, {"x": X}), atol=1e-6)


def test_a_clip_gets_bounds_of_its_own_type(tmp_path):
    text = "g (float16[] x) => (float16[] y) { y = Clip<min=-1.0, max=0.5>(x) }"
    converted = upgraded(load_model(write(tmp_path, text, opset=7)), 16)
    half = X.astype(np.float16)
    clipped = answer(save_model(converted, tmp_path / "new"), {"x": half})
    np.testing.assert_array_equal(clipped, half.clip(-1, 0.5))


def test_a_default_stays_an_input_of_its_declared_shape(tmp_path):
    model = onnx.load(
        write(tmp_path, declared("y = Resize(x, k)", "float[2,4,h,w] x, float[n] k"), opset=10)
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 1, 2, 2]), "k"))
    onnx.save(model, path := tmp_path / "default.onnx")
    converted = upgraded(load_model(path), 16)

    assert str(converted.ir.graph.inputs[1].shape) == "[n]"
    for feeds in ({"x": X}, {"x": X, "k": np.float32([1, 1, 0.6, 1.5])}):
        np.testing.assert_array_equal(run(converted, feeds)[0], answer(path, feeds))


@pytest.mark.parametrize(
    ("opset", "body", "name"),
    [
        (11, "d, mask = Dropout(x) y = Cast<to=1>(mask)", "Dropout"),
        (
            9,
            "v = Constant<value=float[4] {1, 2, 3, 4}>() "
            "y, m, s = BatchNormalization(x, v, v, v, v)",
            "BatchNormalization",
        ),
        (
            8,
            "y = Scan<num_scan_inputs=1, body = b (float[7,10] r) => (float[7,10] o) "
            "{ o = Softmax(r) }>(, x)",
            "Scan",
        ),
    ],
)
def test_an_operator_that_would_change_its_meaning_is_refused(tmp_path, opset, body, name):
    model = load_model(write(tmp_path, declared(body, "float[2,4,7,10] x"), opset=opset))
    with pytest.raises(NotConvertible, match=name):
        upgraded(model, 16)


@pytest.mark.parametrize(
    ("operator", "shape", "expected"),
    [
        ("Add<broadcast=1, axis=1>", [3], lambda x, b: x + b[:, None, None]),
        ("Mul<broadcast=1, axis=1>", [3, 3], lambda x, b: x * b[:, :, None]),
        ("Sub<broadcast=1, axis=0>", [3], lambda x, b: x - b[:, None, None, None]),
        ("Div<broadcast=1>", [3], lambda x, b: x / b),
        ("PRelu", [3], lambda x, b: np.where(x < 0, x * b[:, None, None], x)),
    ],
)
def test_an_old_broadcast_lines_up_with_its_axis(tmp_path, operator, shape, expected):
    rng = np.random.default_rng(1)
    feeds = {"x": rng.standard_normal([3] * 4, np.float32), "b": rng.random(shape, np.float32)}
    text = declared(f"y = {operator}(x, b)", f"float[3,3,3,3] x, float{shape} b")
    model = load_model(write(tmp_path, text, opset=6))
    inputs = {v.name: TensorInfo(v.dtype, v.shape.numpy()) for v in model.ir.graph.inputs}

    (actual,) = run(with_modern_broadcasting(model, inputs), feeds)
    np.testing.assert_allclose(actual, expected(*feeds.values()), rtol=1e-6)
