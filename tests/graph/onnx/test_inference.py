"""Inferred shapes and folded contents, against onnxruntime at every version of an operator."""

import numpy as np
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.folding import RULES
from lowtide.graph.onnx.inference import infer_operator, tensor_info
from lowtide.graph.onnx.reference import is_agreed
from lowtide.graph.onnx.schemas import Operator
from lowtide.graph.onnx.traits import Trait
from tests.single_nodes import RECIPES, cases_of, versions_of


def folded(op, opset, attributes, inputs, outputs=1):
    operator = Operator("", op, opset, attributes, (True,) * outputs)
    env = [None if x is None else tensor_info(ir.Tensor(x)) for x in inputs]
    with np.errstate(all="ignore"):
        return infer_operator(operator, env, fold=True)


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted({*RECIPES, *RULES, *Trait.VIEW.op_types}))
def test_what_is_inferred_is_what_onnxruntime_gives(op):
    for version in versions_of(op):
        folds = 0
        for case in cases_of(op, version):
            env = folded(op, case.opset, case.node.attributes, case.inputs, len(case.expected))
            for info, expected in zip(env, case.expected, strict=False):
                if info:
                    assert (info.shape, info.dtype.numpy()) == (expected.shape, expected.dtype), (
                        case
                    )
            if env and all(info and info.data is not None for info in env):
                case.check([info.data for info in env])
                folds += 1
        has_rule = op in {*RULES, *Trait.VIEW.op_types, "Constant", "Shape", "Size"}
        assert bool(folds) == (has_rule or is_agreed("", op, version)), version


def test_broadcasting_along_an_axis_is_not_folded_as_numpy_would():
    inputs = [np.zeros((2, 2), np.float32), np.float32([1, 2])]
    attributes = {"broadcast": ir.AttrInt64("broadcast", 1)}
    assert folded("Add", 6, attributes, inputs)[0].data.tolist() == [[1, 2], [1, 2]]
    assert folded("Add", 6, attributes | {"axis": ir.AttrInt64("axis", 0)}, inputs)[0].data is None


def test_a_cast_that_saturates_is_not_folded_as_numpy_would():
    to = {"to": ir.AttrInt64("to", ir.DataType.FLOAT8E4M3FN)}
    assert folded("Cast", 21, to, [np.float32([1000])])[0].data is None
