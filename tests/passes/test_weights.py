import math

import numpy as np
import onnx
import pytest
from onnx import helper

from lowtide.contract.options import Options
from lowtide.graph.onnx.files import load_model, save_model, weight_bytes
from lowtide.graph.onnx.sizes import resolve_sizes
from lowtide.passes.base import Constraints, Inapplicable
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.passes.release import Release, Releasing
from lowtide.passes.weights.external import External, Prepack
from lowtide.passes.weights.opaque import Opaque, copied_bytes
from lowtide.passes.weights.tie import Tie
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.profiler import Profiler
from lowtide.solvers.effort import Effort
from tests.onnx_models import Sketch, assert_same_answers, saved

IDS = {"ids": np.array([[3, 1, 400, 0, 511]])}
IMAGE = {"x": np.random.default_rng(0).standard_normal((1, 32, 16, 16), np.float32)}
TABLE = np.random.default_rng(1).standard_normal((512, 256), np.float32)


def program_of(model, folder, feeds, *passes):
    read = load_model(saved(model, folder, "original.onnx"))
    program = OnnxProgram(sized=SizedModel(read, resolve_sizes(read, Options(), feeds)))
    for each in passes:
        program = each.apply(program, None).program
    return program


def hiding(program, max_overhead=math.inf, opaque=None):
    opaque = opaque or Opaque()
    constraints = Constraints(None, max_overhead, Effort(), Options(), set())
    return [
        opaque.apply(program, p.parameters).program for p in opaque.propose(program, constraints)
    ]


def made_by_loading(program, folder):
    """The bytes of the large weights that onnxruntime runs with, and the file does not have."""
    own = {name for g in program.shipped.ir.graphs() for name in g.initializers}
    profiler = Profiler(Loader(folder))
    graphs, sizes = [profiler.optimized(program.shipped, lambda _: None).graph], []
    profiler.close()
    for graph in graphs:
        graphs += (each.g for node in graph.node for each in node.attribute if each.HasField("g"))
        sizes += (4 * math.prod(each.dims) for each in graph.initializer if each.name not in own)
    return sum(size for size in sizes if size > 1024)


def language_model(head):
    s = Sketch()
    table = s.constant(TABLE)
    hidden = s.Tanh(s.Gather(table, s.input("ids", "batch", "length", dtype=np.int64)))
    return s.model(s.MatMul(hidden, head(s, table)))


def convolutions():
    """The second has most of the weights, and the first most of the work."""
    s = Sketch()
    wide = s.Conv(s.input("x", 1, 32, 16, 16), s.weight(64, 32, 3, 3), pads=[1] * 4)
    return s.model(s.Conv(s.Relu(wide), s.weight(128, 64, 3, 3), strides=[8, 8]))


@pytest.mark.parametrize(
    "head", [lambda s, _: s.constant(TABLE.T.copy()), lambda s, table: s.Transpose(table)]
)
def test_a_tied_head_reads_the_table(tmp_path, head):
    program = program_of(model := language_model(head), tmp_path, IDS, Tie())
    assert weight_bytes(program.model) == TABLE.nbytes
    assert [node.op_type for node in program.model.ir.graph] == ["Gather", "Tanh", "FusedMatMul"]
    path = save_model(program.shipped, tmp_path / "out")
    for feeds in (IDS, {"ids": np.zeros((2, 1), np.int64)}, {"ids": np.zeros((2, 0), np.int64)}):
        assert_same_answers(model, path, feeds, tolerance=1e-6)


def test_a_head_that_differs_in_one_bit_is_not_tied(tmp_path):
    other = TABLE.T.copy()
    other[-1, -1] = np.nextafter(other[-1, -1], np.float32(9))
    program = program_of(language_model(lambda s, _: s.constant(other)), tmp_path, IDS)
    assert Tie().apply(program, None).is_idle


def test_a_weight_that_a_caller_may_feed_is_neither_tied_nor_hidden(tmp_path):
    model = language_model(lambda s, _: s.constant(TABLE.T.copy()))
    model.graph.input.append(helper.make_tensor_value_info("w1", 1, TABLE.T.shape))
    program = program_of(model, tmp_path, IDS, Tie(), External())
    with pytest.raises(Inapplicable):
        hiding(program)
    fed = IDS | {"w1": np.ones_like(TABLE.T)}
    assert_same_answers(model, save_model(program.shipped, tmp_path / "out"), fed, tolerance=0)


@pytest.mark.slow
def test_what_loading_would_compute_is_stored(tmp_path):
    def head(s, _):
        half = onnx.numpy_helper.from_array(TABLE.astype(np.float16) + 1)
        return s.Transpose(s.Cast(s.Constant(value=half), to=onnx.TensorProto.FLOAT))

    program = program_of(model := language_model(head), tmp_path, IDS, External(), Prepack())
    assert program.model.is_prepacked
    assert weight_bytes(program.model) == 2 * TABLE.nbytes
    assert made_by_loading(program, tmp_path) == 0
    assert_same_answers(model, save_model(program.shipped, tmp_path / "out"), IDS, tolerance=0)


def test_the_sizes_of_a_long_split_stay_in_the_model(tmp_path):
    """onnxruntime infers shapes before it opens the data file."""
    model = language_model(lambda s, _: s.constant(TABLE.T.copy()))
    sizes = onnx.numpy_helper.from_array(np.full(128, 4, np.int64), "sizes")
    pieces = [f"piece{at}" for at in range(128)]
    split = helper.make_node("Split", [model.graph.output[0].name, "sizes"], pieces, axis=2)
    model.graph.initializer.append(sizes)
    model.graph.node.append(split)
    model.graph.output.append(helper.make_tensor_value_info(pieces[-1], 1, [None, None, 4]))
    program = program_of(model, tmp_path, IDS, External())
    assert_same_answers(model, save_model(program.shipped, tmp_path / "out"), IDS, tolerance=0)


def test_weights_are_hidden_by_bytes_for_time_within_the_overhead(tmp_path):
    program = program_of(convolutions(), tmp_path, IMAGE, External())
    (cheap,) = hiding(program, max_overhead=0.1)
    assert cheap.weights.opaque == {("w1", "Conv")}
    assert copied_bytes(cheap) == 64 * 32 * 9 * 4
    assert copied_bytes(hiding(program)[0]) == 0
    assert hiding(program, opaque=Opaque(only_if_free=True)) == []


@pytest.mark.slow
@pytest.mark.parametrize("is_released", [False, True])
def test_onnxruntime_makes_no_copy_of_a_hidden_weight(tmp_path, is_released):
    program = program_of(model := convolutions(), tmp_path, IMAGE, External())
    program = Release().apply(program, Releasing()).program if is_released else program
    hidden = hiding(program)[0]
    assert made_by_loading(hidden, tmp_path) == 0
    onnx.checker.check_model(path := save_model(hidden.shipped, tmp_path / "out"))
    assert_same_answers(model, path, IMAGE)


def test_a_released_model_loads_through_links(tmp_path):
    s = Sketch()
    wide = s.Conv(s.input("x", 1, 32, 16, 16), s.weight(512, 32, 3, 3), s.weight(512))
    program = program_of(model := s.model(s.Relu(wide)), tmp_path, IMAGE, External())
    save_model(Release().apply(program, Releasing()).program.shipped, tmp_path / "blobs")
    (snapshot := tmp_path / "snapshot").mkdir()
    for file in (tmp_path / "blobs").iterdir():
        (snapshot / file.name).symlink_to(file)
    assert_same_answers(model, snapshot / "model.onnx", IMAGE)


@pytest.mark.slow
def test_a_reshaped_table_is_hidden_for_free(tmp_path):
    s = Sketch()
    rows = s.Reshape(s.constant(TABLE.reshape(512, 8, 32)), [512, 256])
    model = s.model(s.Gather(rows, s.input("ids", 1, 5, dtype=np.int64)))
    program = program_of(model, tmp_path, IDS, External())
    (hidden,) = hiding(program, opaque=Opaque(only_if_free=True))
    assert [made_by_loading(each, tmp_path) for each in (program, hidden)] == [TABLE.nbytes, 0]
    assert_same_answers(model, save_model(hidden.shipped, tmp_path / "out"), IDS, tolerance=0)
