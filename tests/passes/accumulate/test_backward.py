import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide import BadInput
from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.accumulate.backward import MicroBatches
from lowtide.passes.gradient import with_gradients
from tests.onnx_models import Sketch, assert_same_answers, saved
from tests.passes.accumulate.losses import BATCH, MIXING, SPLITTABLE, WIDTH, feeds_for, mean


def joint(proto, folder, *backward):
    model, feeds = load_model(saved(proto, folder)), feeds_for(proto, BATCH)
    inputs = {
        name: TensorInfo(ir.DataType.from_numpy(a.dtype), a.shape) for name, a in feeds.items()
    }
    env, loss = infer_shapes(model.ir, inputs), proto.graph.output[0].name
    return ir.to_proto(with_gradients(model, env, loss, None, 0.5, *backward).ir)


@pytest.mark.slow
@pytest.mark.parametrize("build", SPLITTABLE)
@pytest.mark.parametrize(("batch", "count"), [(BATCH, 2), ("batch", 4)])
def test_micro_batches_give_the_whole_batchs_results(build, batch, count, tmp_path):
    proto = build(batch)
    whole, looped = joint(proto, tmp_path), joint(proto, tmp_path, MicroBatches(count))

    onnx.checker.check_model(looped, full_check=True)
    assert [(v.name, v.type) for v in looped.graph.input] == [
        (v.name, v.type) for v in whole.graph.input
    ]
    assert [v.name for v in looped.graph.output] == [v.name for v in whole.graph.output]
    assert "Tanh" not in {node.op_type for node in looped.graph.node}
    for size in (1, 3, 7, 13) if batch == "batch" else (batch,):
        assert_same_answers(whole, looped, feeds_for(proto, size), 1e-5)


@pytest.mark.parametrize("build", MIXING)
@pytest.mark.parametrize("batch", [BATCH, "batch"])
def test_what_mixes_examples_is_refused(build, batch, tmp_path):
    with pytest.raises(BadInput, match=r"can't split the batch: node \w+"):
        joint(build(batch), tmp_path, MicroBatches(2))


def test_an_input_that_broadcasts_over_the_batch_gives_the_whole_batchs_results(tmp_path):
    s = Sketch()
    guess = s.Tanh(s.MatMul(s.input("x", "batch", WIDTH), s.weight(WIDTH, 1)))
    wanted = s.Unsqueeze(s.Cast(s.input("labels", "batch", dtype=np.int64), to=1), [1])
    error = s.Sub(guess, wanted)
    proto = s.model(s.ReduceMean(s.Mul(error, error), keepdims=0))
    whole, looped = joint(proto, tmp_path), joint(proto, tmp_path, MicroBatches(2))

    feeds = feeds_for(proto, 5) | {"labels": np.array([2])}
    assert_same_answers(whole, looped, feeds, 1e-5)


def test_outputs_keep_what_the_model_says_of_them(tmp_path):
    proto = mean(BATCH)
    for output in proto.graph.output:
        output.doc_string = f"About {output.name}"
        output.metadata_props.add(key="unit", value=output.name)
    looped = joint(proto, tmp_path, MicroBatches(2))
    assert looped.graph.output[:2] == proto.graph.output[:]


def test_there_are_no_more_micro_batches_than_examples(tmp_path):
    with pytest.raises(BadInput, match="7 micro-batches, but x has a batch of 6"):
        joint(mean(BATCH), tmp_path, MicroBatches(7))
