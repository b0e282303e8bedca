import numpy as np
import onnx_ir as ir
import pytest

from lowtide.runtime.kernels import evaluate, kernel_for, softmax
from lowtide.runtime.kernels.call import Call
from tests.runtime.kernels.test_arithmetic import (
    OPSET,
    allocated_bytes,
    floats,
    model_of,
    pick,
    run_onnxruntime,
)

OPERATORS = ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]


def node_of(op, inputs, **attributes):
    return ir.from_proto(model_of(op, inputs, attributes)[0]).graph[0]


@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("reduction", ["mean", "none", "sum"])
@pytest.mark.parametrize("shape", [(4, 5), (2, 5, 3, 2), (90, 1000), (2, 1000, 40)])
def test_a_loss_agrees_with_onnxruntime(op, reduction, shape):
    rng = np.random.default_rng([len(reduction), *shape])
    labels = rng.integers(0, 5, (shape[0], *shape[2:]))
    labels.flat[1] = ignored = pick(rng, -100, 2)
    inputs = [9 * floats(rng, *shape), labels, *pick(rng, [], [1 + abs(floats(rng, shape[1]))])]
    attributes = {"reduction": reduction, "ignore_index": ignored}
    model, feeds = model_of(op, inputs, attributes, 2 if op.startswith("Softmax") else 1)
    results = evaluate(ir.from_proto(model).graph[0], inputs, opset=OPSET)
    for result, expected in zip(results, run_onnxruntime(model, feeds), strict=True):
        np.testing.assert_allclose(result, expected, 1e-5, 1e-5, strict=True)


def test_an_ignored_label_costs_nothing_even_if_its_scores_are_masked():
    inputs = [np.array([[-np.inf, -np.inf], [1, 1]], np.float32), np.array([-1, 1])]
    node = node_of("SoftmaxCrossEntropyLoss", inputs, ignore_index=-1)
    assert evaluate(node, inputs, opset=OPSET) == [pytest.approx(np.log(2))]


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 3], "label 3 is not one of its 3 classes"), ([-1, 0], "label -1"), ([[0, 1]], "n't fit")],
)
def test_labels_that_name_no_score_are_refused(labels, message):
    inputs = [np.ones((2, 3), np.float32), np.array(labels)]
    with pytest.raises(ValueError, match=message):
        evaluate(node_of("NegativeLogLikelihoodLoss", inputs), inputs, opset=OPSET)


def test_cross_entropy_never_holds_all_the_probabilities():
    inputs = [np.ones((1024, 4096), np.float32), np.zeros(1024, np.int64)]
    node = node_of("SoftmaxCrossEntropyLoss", inputs)
    assert kernel_for(node, 22).__module__ == softmax.__name__
    assert allocated_bytes(Call(np, node, OPSET, inputs)) < inputs[0].nbytes / 8
