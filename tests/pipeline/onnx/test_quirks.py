"""A file with quirks gives the clean file's result. onnxruntime is the judge of its answers."""

import math
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import lowtide
from lowtide.contract.errors import BadInput
from lowtide.contract.options import Options
from lowtide.contract.running import RunOptions
from lowtide.graph.onnx.files import load_model, save_model
from lowtide.passes.base import Constraints
from lowtide.passes.chunk import Chunk
from lowtide.passes.onnx_program import OnnxProgram
from lowtide.passes.release import release, release_obstacle
from lowtide.pipeline.job import Job
from lowtide.pipeline.onnx.reference import size_model
from lowtide.pipeline.run.outputs import run_to_file
from lowtide.solvers.effort import Effort
from tests.graph.onnx.quirks import QUIRKS, attention, convolutions, tensor, with_quirks
from tests.onnx_models import Sketch, saved, session

REFUSED_BY_ONNXRUNTIME = {
    *("opset_6_ir_3", "opset_29_ir_13", "opset_18_ir_99", "one_node_name", "dims_zero"),
    *("stale_types_and_ranks", "stale_output_type", "untyped_attributes"),
    "body_returns_outer_value",
}
"""Their answers are the clean file's."""

NOT_RUNNABLE = {"custom_at_the_start", "custom_at_the_end", "bfloat16_ends"}
NOT_FOR_THE_EXECUTOR = {"contrib_at_the_start", "contrib_at_the_peak", "map_input", *NOT_RUNNABLE}
CORRECTED = {
    "dims_zero": "size of 0",
    "latin_1": "not UTF-8",
    "stale_output_type": "declared as double",
    "untyped_output": "",
}
"""Their interface changes, with this warning."""

SLOW = {"opset_29_ir_13", "opset_18_ir_99"}


def arrays_of(case, shape=None):
    return {name: np.asarray(v) for name, v in case.feeds(shape).items() if not isinstance(v, dict)}


def sized(case, folder):
    options = Options(shapes={name: array.shape for name, array in arrays_of(case).items()})
    job = Job(options, scratch=folder, output=folder)
    job.read(saved(case.model, folder))
    return job, size_model(job, job.source.graph)


def interface(model):
    weights = {each.name for each in model.graph.initializer} if model.ir_version < 4 else ()
    inputs = [value for value in model.graph.input if value.name not in weights]
    notes = model.doc_string, model.producer_name, model.model_version, model.graph.doc_string
    return inputs, list(model.graph.output), list(model.metadata_props), notes


def assert_alike(want, got):
    if isinstance(want, list):
        for pair in zip(want, got, strict=True):
            assert_alike(*pair)
    elif isinstance(want, dict):
        assert got == pytest.approx(want, abs=1e-4)
    elif want.dtype == object:
        assert got.tolist() == want.tolist()
    else:
        np.testing.assert_allclose(got, want, atol=1e-4, strict=True)


def assert_drop_in(case, path, shapes):
    written = onnx.load(path)
    assert interface(written) == interface(case.model)
    before, after = session(case.model), session(path)
    for feeds in map(case.feeds, shapes):
        assert_alike(before.run(None, feeds), after.run(None, feeds))


@cache
def clean_answers(base):
    case = base()
    return session(case.model).run(None, case.feeds(case.other_shape))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in QUIRKS]
)
def test_a_quirk_changes_neither_the_peak_nor_the_interface_nor_the_answers(tmp_path, name):
    base = convolutions if name in ("empty_optionals", "sparse_weights") else attention
    case = with_quirks(base, name)
    job, reference = sized(case, tmp_path)
    largest_bytes = 4 * (2 * 512 * 512 if base is attention else 32 * 128 * 96)
    assert reference.peak_bytes == pytest.approx(2 * largest_bytes, rel=0.02)

    path = save_model(reference.model, tmp_path / "out")
    if name in CORRECTED:
        assert CORRECTED[name] in " ".join(job.warnings)
    else:
        assert interface(onnx.load(path)) == interface(case.model)
    if name in NOT_RUNNABLE:
        return
    feeds = case.feeds(case.other_shape)
    is_refused = name in REFUSED_BY_ONNXRUNTIME
    want = clean_answers(base) if is_refused else session(case.model).run(None, feeds)
    assert_alike(want, session(path).run(None, feeds))
    if name not in NOT_FOR_THE_EXECUTOR:
        ran = lowtide.run(tmp_path / "model.onnx", feeds)
        assert_alike(want, [ran.outputs[value.name] for value in case.graph.output])
        assert not any(
            each.size_bytes > 4 * feeds["x"].nbytes for each in ran.summary.outside_arena
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "names"),
    [
        (attention, "stale_sizes zip_map opset_7_ir_3 dims_called_N nameless unsorted"),
        (attention, "sequence_input sequence_output functions dims_unnamed spelled_domain"),
        (attention, "empty_past contrib_at_the_peak passed_through weights_as_inputs"),
        (convolutions, "contrib_at_the_peak stale_output_sizes opset_11_ir_3 dims_minus_one"),
        (convolutions, "empty_optionals optional_input sparse_constants"),
    ],
)
def test_quirks_together_are_chunked_and_released_like_the_clean_file(tmp_path, base, names):
    case = with_quirks(base, names)
    job, reference = sized(case, tmp_path)
    start = OnnxProgram(sized=reference)
    lowest, *_ = Chunk().propose(start, Constraints(None, math.inf, Effort(), job.options, set()))
    chunked = Chunk().apply(start, lowest.parameters).program
    assert chunked.peak_bytes < start.peak_bytes / 8
    assert release_obstacle(chunked.model) is None
    path = save_model(release(chunked.model, hide_shapes=True), tmp_path / "out")
    assert_drop_in(case, path, [case.shape, case.other_shape])


@pytest.mark.slow
def test_a_job_finds_which_open_sizes_may_vary_and_keeps_weights_replaceable(tmp_path):
    case = with_quirks(attention, "no_shapes sequence_input strings zip_map weights_as_inputs")
    out = tmp_path / "out"
    result = lowtide.optimize(
        saved(case.model, tmp_path), out, inputs=arrays_of(case), target="arena", budget="25%"
    )
    assert result.budget_met
    assert result.verification.status == "passed"
    assert "other shape" in result.verification.method
    assert_drop_in(case, out / "model.onnx", [case.shape, case.other_shape])
    feeds = case.feeds() | {"w0": np.eye(8, dtype=np.float32)}
    assert_alike(*(session(each).run(None, feeds) for each in (case.model, out / "model.onnx")))


@pytest.mark.slow
def test_a_model_with_a_map_input_is_chunked_without_a_whole_run(tmp_path):
    case = with_quirks(convolutions, "control_characters dims_called_? map_input")
    path, out = saved(case.model, tmp_path), tmp_path / "out"
    result = lowtide.optimize(path, out, shapes={"x": case.shape}, budget="25%")
    assert (result.budget_met, result.measured) == (True, None)
    assert "can't feed features" in " ".join(result.warnings)
    assert_drop_in(case, out / "model.onnx", [case.other_shape])
    with pytest.raises(BadInput, match="can't feed features"):
        lowtide.run(path, arrays_of(case))


def test_a_batch_is_not_split_beside_a_sequence(tmp_path):
    case = attention()
    offsets = helper.make_sequence_type_proto(tensor(shape=[1]))
    case.takes("offsets", offsets, lambda _: [np.zeros(1, "f")])
    count = case.add("SequenceLength", ["offsets"], "count")
    case.returns(count, tensor(onnx.TensorProto.INT64, []))
    loss = case.add("ReduceMean", [case.graph.output[0].name], "loss", keepdims=0)
    case.returns(loss, tensor(shape=[]))
    path, sample = saved(case.model, tmp_path), arrays_of(case, (2, 4, 8))
    with pytest.raises(BadInput, match="offsets is no tensor"):
        lowtide.optimize(path, tmp_path / "out", inputs=sample, gradient=loss, accumulate=2)


def test_a_size_of_zero_is_empty_unless_a_shape_says_otherwise(tmp_path):
    path = saved(with_quirks(attention, "dims_zero").model, tmp_path)
    empty = lowtide.inspect(path)
    assert empty.peak_bytes == 0
    assert "give its shape with the option shapes" in empty.warnings[0]


def test_sequences_and_maps_are_stored_as_arrays(tmp_path):
    s = Sketch()
    x = s.input("x", 3, 2)
    ragged = s.SplitToSequence(x, [1, 2])
    odds = s.ZipMap(x, domain="ai.onnx.ml", classlabels_int64s=[7, 5])
    model = s.model(ragged, s.SequenceConstruct(x, x), odds, domains=["ai.onnx.ml"])
    for value in model.graph.output:
        value.ClearField("type")
    given = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.savez(sample := tmp_path / "x.npz", x=given)
    run_to_file(saved(model, tmp_path), tmp_path / "y.npz", RunOptions(), inputs=sample)
    with np.load(tmp_path / "y.npz") as stored:
        assert stored.files[:2] == [f"{ragged}.0", f"{ragged}.1"]
        got = [stored[name].tolist() for name in stored.files]
    assert got == [each.tolist() for each in (given[:1], given[1:], np.stack([given] * 2), given)]


@pytest.mark.parametrize(
    ("places", "shape", "cause"),
    [([9], [3], "don't fit"), ([0, 1], [3], "don't fit"), ([0], [1 << 40], "limit of 1")],
)
def test_a_sparse_weight_that_is_wrong_or_huge_is_refused(tmp_path, places, shape, cause):
    case = attention()
    parts = numpy_helper.from_array(np.ones(1, "f"), "s"), numpy_helper.from_array(np.array(places))
    case.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, shape))
    with pytest.raises(BadInput, match=cause):
        load_model(saved(case.model, tmp_path))


def test_an_input_whose_name_is_no_text_is_refused(tmp_path):
    case = attention()
    case.takes("caf@", tensor(), None)
    (path := tmp_path / "m.onnx").write_bytes(
        case.model.SerializeToString().replace(b"caf@", b"caf\xe9")
    )
    with pytest.raises(BadInput, match=r"caf\\xe9 is not UTF-8"):
        load_model(path)
