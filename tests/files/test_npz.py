import ml_dtypes
import numpy as np
import pytest

from lowtide.files.npz import write_npz


@pytest.mark.parametrize("name", ["file", "allow_pickle", "/a/../b:0", "a\\b", "x.npy", "é "])
def test_numpy_finds_an_array_under_its_name(tmp_path, name):
    write_npz({name: [1, 2]}, tmp_path / "y", role="output")
    with np.load(tmp_path / "y") as arrays:
        assert {key: arrays[key].tolist() for key in arrays} == {name: [1, 2]}


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (["a", "bé"], object),
        ([1.5, -2], ml_dtypes.bfloat16),
        ([1.5, -2], ml_dtypes.float8_e5m2),
        ([7, -8], ml_dtypes.int4),
    ],
)
def test_types_that_the_format_lacks_keep_their_values(tmp_path, values, dtype):
    write_npz({"y": np.array(values, dtype)}, tmp_path / "y", role="output")
    with np.load(tmp_path / "y") as arrays:
        assert arrays["y"].tolist() == values
