import warnings
from dataclasses import replace

import numpy as np
import onnx
import onnx.inliner
import pytest

from lowtide.graph.onnx.files import load_model
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.prepack import save_with_packing
from tests.onnx_models import Sketch, assert_same_answers, saved

pytestmark = pytest.mark.slow

MIB = 1 << 20
FEEDS = {"x": np.random.default_rng(0).standard_normal((3, 512), np.float32)}


def layers(count=16, opset=18):
    """Each has a matrix of 1 MiB."""
    s = Sketch(opset)
    value = s.input("x", "rows", 512)
    for _ in range(count):
        value = s.Tanh(s.MatMul(value, s.weight(512, 512)))
    return s.model(value)


def packed(model, folder):
    read = load_model(saved(model, folder, "original.onnx"))
    return save_with_packing(replace(read, external_data=True, is_prepacked=True), folder / "out")


def skeleton(path):
    return onnx.load(path, load_external_data=False)


def listed(model):
    entries = (entry for tensor in model.graph.initializer for entry in tensor.external_data)
    return [entry for entry in entries if entry.key.startswith("prepacked")]


def load_bytes(path):
    with Loader(path.parent, may_draw=False).open(path) as session:
        return session.load_bytes


def test_a_stock_session_maps_the_packing_and_answers_bit_for_bit(tmp_path):
    path = packed(model := layers(), tmp_path)
    onnx.checker.check_model(path)
    assert_same_answers(model, path, FEEDS, tolerance=0)
    assert load_bytes(path) < 8 * MIB


def test_a_cpu_that_packs_otherwise_reads_none_of_it(tmp_path):
    path = packed(model := layers(), tmp_path)
    written = skeleton(path)
    with path.with_name("model.onnx.data").open("r+b") as data:
        for number, entry in enumerate(listed(written)):
            offset, length, checksum = entry.value.partition("|")[2].split(";")
            entry.value = f"MatMul+{number}|{offset};{length};{checksum}"
            data.seek(int(offset))
            data.write(b"\xff" * int(length))
    onnx.save(written, path)
    assert_same_answers(model, path, FEEDS, tolerance=0)
    assert load_bytes(path) > 15 * MIB


def test_a_runtime_that_inlines_the_function_has_no_reader_of_the_list(tmp_path):
    written = skeleton(packed(layers(2), tmp_path))
    (holder,) = (each.name for each in written.graph.initializer if len(each.external_data) > 3)
    (loop,) = (n for n in onnx.inliner.inline_local_functions(written).graph.node if n.attribute)
    assert [node.op_type for node in loop.attribute[0].g.node] == ["Identity"] * 3
    assert all(holder not in node.input for node in loop.attribute[0].g.node)


def test_a_model_that_uses_the_reader_gets_no_stand_in_for_it(tmp_path):
    s = Sketch()
    rows = s.Unsqueeze(s.MatMul(s.input("x", "rows", 512), s.weight(512, 512)), [2])
    result, _ = s.CausalConvWithState(rows, s.weight(512, 1, 2), outputs=2, domain="com.microsoft")
    path = packed(model := s.model(result, domains=["com.microsoft"]), tmp_path)
    assert listed(skeleton(path))
    assert not skeleton(path).functions
    assert_same_answers(model, path, FEEDS)


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (21, 10)])
def test_a_packed_file_is_read_and_packed_again(tmp_path, opset, ir_version):
    model = layers(2, opset)
    model.ir_version = ir_version
    with warnings.catch_warnings(action="error"):
        read = load_model(packed(model, tmp_path))
    again = save_with_packing(read, tmp_path / "again")
    assert len(listed(skeleton(again))) == 2
    assert [each.name for each in skeleton(again).graph.input] == ["x"]
    assert_same_answers(model, again, FEEDS, tolerance=0)
