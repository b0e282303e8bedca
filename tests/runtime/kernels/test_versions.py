"""Kernels against onnxruntime at every version of their operators."""

import numpy as np
import onnx_ir as ir
import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.traits import Trait
from lowtide.runtime.kernels import containers, evaluate, native_kernels
from tests.gpu.devices import answers
from tests.single_nodes import ANSWERS, cases_of, versions_of

CONTAINERS = [op for op, k in native_kernels().items() if k.__module__ == containers.__name__]


@pytest.mark.slow
@pytest.mark.parametrize(
    "op", sorted(native_kernels().keys() - {*Trait.RANDOM.op_types, *CONTAINERS})
)
def test_a_kernel_agrees_at_every_version(op, fake_cupy):
    """And at the newest, it agrees on the stand-in for CuPy too."""
    for version in versions_of(op):
        cases = cases_of(op, version)
        assert len(cases) >= ANSWERS, version
        for case in cases:
            case.check(evaluate(case.node, case.inputs, opset=case.opset))
    for version in versions_of(op)[-1:]:
        for case in cases_of(op, version):
            case.check(answers(case.proto, case.feeds, "cuda", case.opset))


@pytest.mark.parametrize(
    ("op", "attributes"), [("Add", {"broadcast": 1, "axis": 0}), ("PRelu", {})]
)
def test_a_form_from_before_opset_7_is_refused_and_not_misread(op, attributes):
    inputs = [np.ones((2, 2), np.float32), np.float32([1, 2])]
    node = ir.node(op, [ir.Value(name="a"), ir.Value(name="b")], attributes)
    with pytest.raises(BadInput, match=op):
        evaluate(node, inputs, opset=6)
