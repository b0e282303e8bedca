import io

import numpy as np
import pytest

import lowtide
from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.files import save_model
from lowtide.graph.onnx.sample_files import checked_sample, read_arrays
from tests.graph.test_source import zipped
from tests.graph.textual import parse


def taking(folder, dtype):
    return parse(folder, f"g ({dtype}[n] x) => ({dtype}[n] y) {{ y = Identity(x) }}")


@pytest.fixture
def reading(tmp_path):
    text = "g (int32[n] ids, float[n, 2] x, string text) => (float[n, 2] y) { y = Neg(x) }"
    model = parse(tmp_path, text)

    def read(**changes):
        x = np.array([[1, 2], [3, 4]], ">f8", order="F")
        arrays = {"ids": [1, 2], "x": x, "text": b"tide", **changes}
        np.savez(tmp_path / "x.npz", **{k: v for k, v in arrays.items() if v is not None})
        return checked_sample(read_arrays(tmp_path / "x.npz"), model)

    return read


def test_a_saved_sample_comes_back_in_the_models_types_and_order(reading):
    sample = reading()
    assert [array.dtype for array in sample.values()] == [np.int32, np.float32, object]
    assert [array.tolist() for array in sample.values()] == [[1, 2], [[1, 2], [3, 4]], "tide"]
    assert sample["x"].flags.c_contiguous


@pytest.mark.parametrize(
    ("declared", "given", "wanted"),
    [
        ("int64", ">i4", "i8"),
        ("int64", "f4", "i8"),
        ("float", "f2", "f4"),
        ("float", "i8", "f4"),
        ("float", ">f4", "f4"),
        ("float16", "f8", "f2"),
        ("bool", "i8", "?"),
        ("uint8", "?", "u1"),
        ("complex64", "c16", "c8"),
    ],
)
def test_neighbouring_types_are_converted(tmp_path, declared, given, wanted):
    x = checked_sample({"x": np.array([1, 0, 1], given)}, taking(tmp_path, declared))["x"]
    assert (x.dtype, x.tolist()) == (np.dtype(wanted), [1, 0, 1])


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("int32", 0.5),
        ("int32", 1 << 40),
        ("int64", np.nan),
        ("uint64", -1),
        ("bool", 2),
        ("float", 1e300),
        ("float", (1 << 24) + 1),
        ("double", (1 << 53) + 1),
    ],
)
def test_a_lossy_cast_is_refused_with_the_value(tmp_path, declared, value):
    with pytest.raises(BadInput) as caught:
        checked_sample({"x": np.array([1, value])}, taking(tmp_path, declared))
    assert f"{declared} can't hold, such as {value}." in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ids": None}, "lacks ids"),
        ({"ids": None, "idz": [1]}, "Did you mean ids"),
        ({"x": np.ones(2)}, r"takes \[n, 2\]"),
        ({"x": np.ones((2, 3))}, r"takes \[n, 2\]"),
        ({"text": 3}, "string can't hold"),
        ({"text": np.array("tide", object)}, "pickled"),
    ],
)
def test_a_sample_that_does_not_match_is_refused(reading, changes, cause):
    with pytest.raises(BadInput, match=cause):
        reading(**changes)


def test_arrays_without_names_go_by_position(tmp_path):
    model = parse(tmp_path, "g (float b, float a) => (float y) { y = Sub(a, b) }")
    given, warnings = {"arr_1": np.array(2), "arr_0": np.array(1)}, []
    assert checked_sample(given, model, warn=warnings.append) == {"b": 1, "a": 2}
    assert warnings == ["Took the sample's 'arr_0' for b and 'arr_1' for a."]


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


SAMPLES = {
    "bare": (npy([1, 2]), []),
    "unnamed": (zipped({"arr_0.npy": npy([1, 2])}), []),
    "folder": (zipped({"s/": "", "s/x.npy": npy([1, 2]), "__MACOSX/s/._x.npy": ""}), []),
    "misnamed": (zipped({"input.npy": npy([1, 2])}), ["Took the sample's 'input' for x."]),
    "extra": (
        zipped({"labels.npy": npy([7]), "x.npy": npy([1, 2])}),
        ["Ignored the sample's 'labels', which the model doesn't take."],
    ),
}


@pytest.mark.parametrize("form", SAMPLES)
def test_a_sole_input_is_found_however_it_was_saved(tmp_path, form):
    content, warnings = SAMPLES[form]
    (sample := tmp_path / "sample").write_bytes(content)
    path = save_model(taking(tmp_path, "float"), tmp_path / "model")
    ran = lowtide.run(path, sample)
    assert (ran.outputs["y"].tolist(), ran.summary.warnings) == ([1, 2], warnings)
    assert lowtide.inspect(path, inputs=sample).warnings == warnings


@pytest.mark.parametrize(
    "content", [b"", b"PK\x03\x04 cut short", zipped({"m/data.pkl": ""})], ids=len
)
def test_a_file_that_is_no_sample_is_refused(tmp_path, content):
    (tmp_path / "x.npz").write_bytes(content)
    with pytest.raises(BadInput, match=r"no \.npz file"):
        read_arrays(tmp_path / "x.npz")
