"""Which path a request takes is read from onnxruntime's own profile."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from examples import transformer
from lowtide.contract.options import Options
from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.base import Constraints
from lowtide.passes.chunk import Chunk
from lowtide.passes.chunk.candidates import Chunking
from lowtide.passes.chunk.plan import Policy
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from lowtide.passes.release import Release, Releasing
from lowtide.passes.size_guard import size_guard, with_every_request_large
from lowtide.solvers.effort import Effort
from tests.onnx_models import Sketch, assert_same_answers, saved


def program_of(model, feeds, folder):
    inputs = {n: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape) for n, a in feeds.items()}
    return OnnxProgram(sized=SizedModel(load_model(saved(model, folder)), inputs))


def chunked(model, feeds, folder, keep_bytes, chunk_bytes):
    chunking = Chunking(Policy(keep_bytes, chunk_bytes), is_prepared=False)
    return Chunk().apply(program_of(model, feeds, folder), chunking).program


def kernels(model, feeds, folder):
    """The operator and the bytes made, of each kernel that ran."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = ort.InferenceSession(ir.to_proto(model.ir).SerializeToString(), options)
    session.run(None, feeds)
    events = [each["args"] for each in json.loads(Path(session.end_profiling()).read_text())]
    return [(each["op_name"], int(each["output_size"])) for each in events if "op_name" in each]


def loops(model, feeds, folder):
    return "Scan" in dict(kernels(model, feeds, folder))


def texts(batch, length):
    ids = np.random.default_rng(0).integers(0, 100, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def decoder(*, draws=False):
    """Attention over a cache, with a tied table."""
    s = Sketch()
    table = s.weight(200, 16)
    new = s.Gather(table, s.input("ids", "new", dtype=np.int64))
    present = s.Concat(s.input("cache", "past", 16), new, axis=0)
    query = s.Add(new, s.RandomNormalLike(new)) if draws else new
    attended = s.MatMul(s.Softmax(s.MatMul(query, s.Transpose(present))), present)
    return s.model(s.MatMul(attended, s.Transpose(table)), present)


def step(new, past):
    cache = np.random.default_rng(0).normal(size=(past, 16)).astype(np.float32)
    return {"ids": np.arange(new) % 200, "cache": cache}


@pytest.mark.parametrize("hides_shapes", [False, True])
def test_a_decoding_step_goes_around_the_loops_with_any_cache(tmp_path, hides_shapes):
    model = decoder()
    program = chunked(model, step(512, 0), tmp_path, 1 << 19, 1 << 17)
    guarded = Release().apply(program, Releasing("guarded", hides_shapes)).program.shipped
    proto, unguarded = ir.to_proto(guarded.ir), with_every_request_large(guarded)
    onnx.checker.check_model(proto, full_check=True)
    assert (proto.graph.input, proto.graph.output) == (model.graph.input, model.graph.output)
    assert [each.name for each in proto.graph.initializer] == ["w0"]
    assert not any(
        "w0" in name for body in guarded.ir.graph.subgraphs() for name in body.initializers
    )
    assert sum(node.op_type == "Transpose" for node in proto.graph.node) == 1
    for new, past, is_large in [(1, 0, False), (1, 4000, False), (512, 0, True), (300, 700, True)]:
        feeds = step(new, past)
        assert_same_answers(model, proto, feeds)
        assert loops(guarded, feeds, tmp_path) == is_large
        assert loops(unguarded, feeds, tmp_path)


def test_no_random_node_is_repeated(tmp_path):
    program = chunked(decoder(draws=True), step(512, 0), tmp_path, 1 << 19, 1 << 17)
    assert program.loops.outline
    assert size_guard(program) is None


@pytest.mark.parametrize(("limit", "form"), [(0.1, "guarded"), (100, "wrapped")])
def test_a_guard_is_proposed_only_where_the_limit_needs_it(tmp_path, limit, form):
    program = chunked(decoder(), step(512, 0), tmp_path, 1 << 19, 1 << 17)
    proposals = Release().propose(program, Constraints(None, limit, Effort(), Options(), set()))
    assert {each.parameters.form for each in proposals} == {form}


@pytest.mark.slow
def test_one_loop_over_the_batch_keeps_its_pieces_bounded_at_any_size(tmp_path):
    model = transformer.build(layers=1, dynamic=True)
    start = program_of(model, texts(4, 192), tmp_path)
    proposals = Chunk().propose(start, Constraints(None, 0.1, Effort(), Options(), set()))
    program = Chunk().apply(start, next(iter(proposals)).parameters).program
    assert [loop.along for loop in program.loops.outline if not loop.depth] == ["axis 0"]
    released = Release().apply(program, Releasing("bodies")).program.shipped

    def largest_piece(*sizes):
        made = kernels(released, texts(*sizes), tmp_path)
        return max(size_bytes for op, size_bytes in made if "MatMul" in op)

    assert max(largest_piece(32, 24), largest_piece(1, 250)) <= 1.4 * largest_piece(4, 192)
    assert_same_answers(model, ir.to_proto(released.ir), texts(13, 50))
