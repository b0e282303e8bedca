"""Indices mean the same on every device."""

import ml_dtypes
import numpy as np
import pytest

from lowtide.contract.errors import BadInput
from tests.gpu.devices import answers, on_cuda, one_node

DATA = np.arange(12, dtype=np.float32).reshape(3, 4)
ONE = np.ones((1, 1), np.float32)
INDEXERS = {
    "Gather": lambda at: (DATA, np.int64([0, at])),
    "Gather of one": lambda at: (DATA, np.int64(at)),
    "GatherElements": lambda at: (DATA, np.int32([[at]])),
    "GatherND": lambda at: (DATA, np.int64([[at, 3]])),
    "ScatterElements": lambda at: (DATA, np.int64([[at]]), ONE),
    "ScatterND": lambda at: (DATA, np.int64([[at, 3]]), ONE[0]),
    "RotaryEmbedding": lambda at: (np.ones((1, 1, 1, 8), "f"), DATA, DATA, np.int64([[at]])),
}
COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.mark.parametrize("name", INDEXERS)
def test_an_index_out_of_range_is_refused(device, name):
    def indexed(at):
        return answers(*one_node(name.split()[0], *INDEXERS[name](at)), device)

    np.testing.assert_array_equal(indexed(-3), indexed(0))
    np.testing.assert_array_equal(indexed(2), indexed(-1))
    for at in (3, -4):
        with pytest.raises(BadInput, match="an index is outside the 3 entries of axis 0"):
            indexed(at)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "said"),
    [
        ("GatherND", (DATA, np.int64([[0, 4]])), {}, "4 entries of axis 1"),
        ("GatherND", (DATA, np.int64([[0], [1], [4]])), {"batch_dims": 1}, "4 entries of axis 1"),
        ("GatherND", (DATA, np.zeros((4, 1), "i8")), {"batch_dims": 1}, "don't fit"),
        ("GatherElements", (DATA, np.zeros((1, 5), "i8")), {}, "don't fit"),
        (
            "ScatterElements",
            (DATA, np.zeros((4, 1), "i8"), DATA.T[:, :1]),
            {"axis": 1},
            "don't fit",
        ),
        ("ScatterND", (DATA, np.int64([[3]]), DATA[:1]), {"reduction": "add"}, "3 entries"),
        ("QuantizeLinear", (DATA, DATA[:, 1:3]), {"block_size": 1}, "2 blocks of 1"),
        ("SoftmaxCrossEntropyLoss", (DATA, np.int64([0, 4, 1])), {}, "label 4"),
    ],
)
def test_no_other_index_wraps(device, op, inputs, attributes, said):
    with pytest.raises(BadInput, match=said):
        answers(*one_node(op, *inputs, **attributes), device)


@on_cuda
@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "f2", "f4", "?", ml_dtypes.bfloat16])
def test_a_scatter_reduces_every_type(device, dtype):
    """Few values are other than one, so that no order of the updates rounds."""
    rng = np.random.default_rng(0)
    data, updates = (rng.choice([1] * 8 + [2, 0], (n, 2)).astype(dtype) for n in (5, 37))
    if dtype == "f4":
        updates[3, 0] = np.nan
    at = rng.integers(-4, 3, (37, 2))
    for reduction, combine in COMBINE.items():
        by_row, by_element = data.copy(), data.copy()
        with np.errstate(invalid="ignore"):
            combine.at(by_row, at[:, 0], updates)
            combine.at(by_element, (at, np.arange(2)), updates)
        for op, indices, expected in (
            ("ScatterND", at[:, :1], by_row),
            ("ScatterElements", at, by_element),
        ):
            [found] = answers(*one_node(op, data, indices, updates, reduction=reduction), device)
            np.testing.assert_array_equal(found, expected, strict=True)


@on_cuda
def test_a_scatter_adds_up_across_tiles(device, monkeypatch):
    monkeypatch.setattr("lowtide.runtime.kernels.tiles._GPU_ELEMENTS", 0)
    at = np.random.default_rng(0).integers(0, 9, (70_000, 1))
    node = one_node("ScatterND", np.zeros(9, "i8"), at, np.ones(len(at), "i8"), reduction="add")
    np.testing.assert_array_equal(*answers(*node, device), np.bincount(at[:, 0]))
