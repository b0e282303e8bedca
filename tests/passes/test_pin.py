import json

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.graph.lifetimes import listed
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes import pin as pin_module
from lowtide.passes.order import best_order
from lowtide.passes.pin import peak_in, pin, runtime_order
from lowtide.runtime.ort.session import Session
from lowtide.solvers.effort import NEVER
from tests.onnx_models import Sketch, assert_same_answers
from tests.passes.branchy_models import WIDTH, feeds, loaded, long_lived, recomputing, running_sum


def pinned_file(original, folder, choose, rows=8):
    model, _, env = loaded(original, folder, rows)
    schedule = choose(lower(model, env))
    pinned = pin(model, env, schedule)
    return save_model(pinned.model, folder / "pinned"), pinned, schedule


def observed(path, folder, inputs):
    """The graph after onnxruntime's optimizer, and the names of its nodes as they ran."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    session.run(None, inputs)
    events = json.loads((folder / session.end_profiling()).read_text())
    ran = [e["name"].removesuffix("_kernel_time") for e in events if e["cat"] == "Node"]
    return onnx.load(folder / "optimized.onnx").graph, ran


def run_bytes(path, rows):
    with Session(path, feeds(rows), threads=1, timeout_seconds=60) as session:
        return session.measure()[0].run_bytes


@st.composite
def tangles(draw):
    """Nothing in them fuses, and no two nodes are alike."""
    sketch = Sketch()
    values = [sketch.input("x", draw(st.sampled_from([8, "rows"])), WIDTH)]
    for step in range(draw(st.integers(2, 14))):
        reads = draw(st.lists(st.sampled_from(values), min_size=1, max_size=3))
        values.append(sketch.Sum(*reads, float(step)))
    read = {name for node in sketch.nodes for name in node.input}
    return sketch.model(*(value for value in values if value not in read))


@given(tangles())
@settings(derandomize=True, deadline=None, max_examples=30)
def test_the_simulated_order_is_the_one_that_onnxruntime_takes(tmp_path_factory, original):
    folder = tmp_path_factory.mktemp("walk")
    model, _, env = loaded(original, folder, 8)
    _, ran = observed(save_model(model, folder / "saved"), folder, feeds(8))
    assert list(runtime_order(lower(model, env))) == ran


@pytest.mark.slow
@given(tangles(), st.sampled_from([listed, best_order, recomputing]))
@settings(derandomize=True, deadline=None, max_examples=60)
def test_what_onnxruntime_runs_has_the_peak_of_the_schedule(tmp_path_factory, original, choose):
    folder = tmp_path_factory.mktemp("tangle")
    model, inputs, env = loaded(original, folder, 8)
    graph = lower(model, env)
    pinned = pin(model, env, schedule := choose(graph))
    path = save_model(pinned.model, folder / "pinned")
    assert_same_answers(original, path, feeds(8), tolerance=0)
    _, ran = observed(path, folder, feeds(8))
    sums = [name for name in ran if ".gate" not in name]
    assert len(sums) == len(schedule)
    as_run = tuple(name.partition(".again")[0] for name in sums)
    assert peak_in(graph, as_run) <= peak_in(graph, schedule)
    assert not unresolved(pinned.model.ir, infer_shapes(pinned.model.ir, inputs))


def test_a_listing_alone_orders_a_tree(tmp_path):
    _, pinned, _ = pinned_file(running_sum(8, "Tile"), tmp_path, best_order)
    assert pinned.control_deps == 0


@pytest.mark.slow
@pytest.mark.parametrize("opset", [11, 18, 23])
@pytest.mark.parametrize("rows", [8, "rows"])
def test_copies_survive_the_optimizer(tmp_path, rows, opset):
    original = long_lived(rows, opset)
    path, _, schedule = pinned_file(original, tmp_path, recomputing)
    onnx.checker.check_model(path, full_check=True)
    optimized, _ = observed(path, tmp_path, feeds(8))
    scheduled = sum(name.startswith("tile") for name in schedule)
    assert scheduled > sum(node.op_type == "Tile" for node in original.graph.node)
    assert sum(node.op_type == "Tile" for node in optimized.node) == scheduled


@pytest.mark.slow
@pytest.mark.parametrize("rows", [0, 1, 13])
def test_gates_hold_at_other_shapes(tmp_path, rows):
    original = long_lived("rows")
    path, pinned, _ = pinned_file(original, tmp_path, recomputing)
    assert pinned.control_deps
    assert_same_answers(original, path, feeds(rows), tolerance=0)


@pytest.mark.parametrize("opset", [13, 15])
def test_a_resize_keeps_the_length_of_its_sizes(tmp_path, opset):
    """Behind gates, onnxruntime would take them for empty, and refuse to load the model."""
    sketch = Sketch(opset)
    x = sketch.input("x", "rows", WIDTH)
    halves = [sketch.Slice(sketch.Shape(x), [axis], [axis + 1]) for axis in (0, 1)]
    sizes = sketch.Concat(sketch.Mul(halves[0], [2]), halves[1], axis=0)
    original = sketch.model(sketch.Resize(x, "", "", sizes))
    model, _, env = loaded(original, tmp_path, 8)
    steps = listed(lower(model, env))
    repeats = [name for name in steps if name.startswith("slice")]
    pinned = pin(model, env, (*steps[:4], *repeats, *steps[4:]))
    assert_same_answers(original, save_model(pinned.model, tmp_path / "pinned"), feeds(5))


@pytest.mark.parametrize(
    "resized",
    [
        """normal = LayerNormalization(x, scale)
           shape = Shape(normal)
           [again] sizes = Abs(shape)
           y = Resize(normal, , , sizes)""",
        """shape = Shape(x)
           [again] sizes = Abs(shape)
           y = own.Resized(x, sizes)""",
    ],
    ids=["unproven rank", "in a function"],
)
def test_sizes_of_a_length_that_is_not_proven_stay_inferable(tmp_path, resized):
    original = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 15, "own": 1]>
        resizing (float[rows, 16] x, float[] scale) => (float[] y) {{ {resized} }}
        <domain: "own", opset_import: ["": 15]>
        Resized (x, sizes) => (y) {{ y = Resize(x, , , sizes) }}""")
    onnx.save(original, path := tmp_path / "resizing.onnx")
    model, given = load_model(path), feeds(5) | {"scale": np.ones(16, np.float32)}
    inputs = {name: TensorInfo(ir.DataType.FLOAT, each.shape) for name, each in given.items()}
    env = infer_shapes(model.ir, inputs)
    *first, last = listed(lower(model, env))
    pinned = pin(model, env, (*first, "again", last), deadline=NEVER.within(0))
    assert_same_answers(original, save_model(pinned.model, tmp_path / "pinned"), given)


def test_a_repeated_node_with_bodies_runs_in_its_place(tmp_path):
    original = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        branching (float[rows, 16] x) => (float[rows, 16] y) {
            [first] a = Tanh(x)
            [rows] size = Size(x)
            [test] any = Cast<to = 9>(size)
            [branch] b = If(any) <
                then_branch = yes () => (float[rows, 16] p) { p = Exp(a) },
                else_branch = no () => (float[rows, 16] q) { q = Neg(a) }>
            [early] c = Sin(b)
            [late] y = Max(b, c)
        }""")
    again = ("first", "rows", "test", "branch", "early", "branch", "late")
    path, _, _ = pinned_file(original, tmp_path, lambda _: again)
    assert_same_answers(original, path, feeds(5), tolerance=0)
    _, ran = observed(path, tmp_path, feeds(5))
    assert ran.index("branch") < ran.index("early") < ran.index("branch.again")


@pytest.mark.slow
@pytest.mark.parametrize("declared", [256, "rows"])
@pytest.mark.parametrize(
    ("build", "choose"),
    [
        (lambda rows: running_sum(rows, "Tile"), best_order),
        (lambda rows: running_sum(rows, "MatMul"), best_order),
        (long_lived, recomputing),
    ],
    ids=["listing", "fused", "recomputed"],
)
def test_measured_memory_falls(tmp_path, build, choose, declared):
    path, _, _ = pinned_file(original := build(declared), tmp_path, choose, rows=256)
    assert_same_answers(original, path, feeds(256))
    before, after = run_bytes(tmp_path / "model.onnx", 256), run_bytes(path, 256)
    assert after < 0.7 * before


@pytest.mark.slow
def test_a_deep_model_is_pinned_in_a_bounded_number_of_walks(tmp_path, monkeypatch):
    sketch = Sketch()
    x = sketch.input("x", 8, WIDTH)
    for _ in range(24):
        total = None
        for branch in range(5):
            term = sketch.Tile(sketch.MatMul(x, sketch.weight(WIDTH, WIDTH)), [1, 64])
            total = sketch.Max(total, term) if branch else term
        x = sketch.MatMul(total, sketch.weight(64 * WIDTH, WIDTH))
    model, _, env = loaded(sketch.model(x), tmp_path, 8)
    graph, walks, real = lower(model, env), [], pin_module.with_control_deps
    monkeypatch.setattr(pin_module, "_MOST_WALKS", 4)
    monkeypatch.setattr(
        pin_module, "with_control_deps", lambda *given: walks.append(1) or real(*given)
    )
    pinned = pin(model, env, listed(graph))
    assert pinned.peak_bytes <= 1.02 * peak_in(graph, listed(graph))
    assert len(walks) < 24 <= pinned.control_deps
