from collections import Counter
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest

from lowtide.passes.chunk import Chunk
from lowtide.passes.chunk.candidates import Chunking
from lowtide.passes.chunk.plan import Policy
from lowtide.passes.onnx_program import OnnxProgram, SizedModel
from tests.passes.chunk import quantized_graphs as graphs
from tests.passes.chunk.splitting import Draft, subject_of

_IMAGE, _TOKENS = ("n", 4, "h", "w"), ("n", "h", 8)
_FUSED = ("QLinearConv", "QLinearAdd", "QLinearMatMul", "QLinearSoftmax", "MatMulNBits", "Gelu")


def _run(proto, all_feeds, folder):
    """The answers, and the kernels that onnxruntime chose."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "optimized.data"
    )
    session = ort.InferenceSession(proto.SerializeToString(), options)
    kernels = Counter(node.op_type for node in ir.load(folder / "optimized.onnx").graph.all_nodes())
    return [session.run(None, feeds)[0] for feeds in all_feeds], kernels


def assert_exact_in_loops(block, shape, chunking, folder, opset=19):
    """Gives the kernels of the model with loops."""
    draft = Draft(opset, 0, dynamic=True)
    subject = subject_of(draft, block(draft, draft.x(*shape)))
    model, sizes = subject.sized()
    program = Chunk().apply(OnnxProgram(sized=SizedModel(model, sizes.inputs)), chunking).program
    onnx.checker.check_model(looped := ir.to_proto(program.model.ir), full_check=True)
    all_feeds = [feeds for feeds, _ in subject.answers]
    (wanted, own), (got, kernels) = (
        _run(each, all_feeds, folder) for each in (subject.proto, looped)
    )
    for one, other in zip(wanted, got, strict=True):
        np.testing.assert_array_equal(other, one)
    assert kernels["Scan"]
    assert {op for op in _FUSED if kernels[op]} == {op for op in _FUSED if own[op]}
    return kernels


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "policy", [Policy(4000, 4000), Policy(2000, 1000), Policy(2000, 500, slides=True)]
)
def test_static_convolutions_keep_their_integer_kernels(policy, dtype, tmp_path):
    block = partial(graphs.static_convolutions, dtype=dtype)
    kernels = assert_exact_in_loops(block, _IMAGE, Chunking(policy, False), tmp_path)
    assert kernels["QLinearConv"]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("chunk_bytes", [200, 60])
def test_static_attention_keeps_its_integer_kernels(chunk_bytes, dtype, tmp_path):
    block = partial(graphs.static_attention, dtype=dtype)
    assert_exact_in_loops(block, _TOKENS, Chunking(Policy(400, chunk_bytes), False), tmp_path)


def test_a_body_fuses_a_product_with_its_quantized_weight(tmp_path):
    chunking = Chunking(Policy(8000, 30_000), False)
    assert assert_exact_in_loops(graphs.quantized_weights, _TOKENS, chunking, tmp_path, 21)[
        "MatMulNBits"
    ]


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_dynamic_quantization_keeps_or_repeats_its_product(repeats, opset, tmp_path):
    chunking = Chunking(Policy(2000, 8000, repeats_products=repeats), True)
    kernels = assert_exact_in_loops(graphs.dynamic_feed_forward, _TOKENS, chunking, tmp_path, opset)
    assert kernels["Scan"] == 2
    assert kernels["MatMulIntegerToFloat"] + kernels["DynamicQuantizeMatMul"] == 2 + repeats


@pytest.mark.parametrize("opset", [11, 19])
def test_a_dynamic_quantization_in_blocks_needs_no_second_pass(opset, tmp_path):
    def block(draft, x):
        return draft.Add(graphs.dynamic_feed_forward(draft, x), graphs.static_attention(draft, x))

    chunking = Chunking(Policy(400, 200), True, in_blocks=True)
    kernels = assert_exact_in_loops(block, _TOKENS, chunking, tmp_path, opset)
    assert (kernels["Gelu"], kernels["MatMulIntegerToFloat"]) == (4, 5)


def test_dynamic_convolutions_are_split_exactly(tmp_path):
    chunking = Chunking(Policy(8000, 8000, repeats_products=True), True)
    kernels = assert_exact_in_loops(graphs.dynamic_convolutions, _IMAGE, chunking, tmp_path)
    assert kernels["ConvInteger"] == 3
