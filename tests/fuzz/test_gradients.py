"""Each gradient rule, at each version of its operator, on forms drawn from the schema.

`python -m tests.fuzz.gradients` runs many more.
"""

import math
from itertools import cycle

import onnx
import pytest

from lowtide.passes.gradient.rules import RULES
from tests.fuzz.gradients.drawing import opsets_of
from tests.fuzz.gradients.judging import Outcome, judge
from tests.fuzz.mutations import LENGTH, SEED


@pytest.mark.slow
@pytest.mark.parametrize("op_type", sorted(RULES))
def test_a_rule_is_right_or_refuses(op_type):
    opsets, attributes = opsets_of(op_type), onnx.defs.get_schema(op_type).attributes
    count = math.ceil(LENGTH * (len(opsets) + 1 + len(attributes) ** 2 / 3))
    verdicts = [
        judge(op_type, opset, f"{SEED} {op_type} {number}")
        for number, opset in zip(range(count), cycle(reversed(opsets)))
    ]
    assert not [each.detail for each in verdicts if each.outcome is Outcome.WRONG]
    assert any(each.outcome is Outcome.RIGHT for each in verdicts)
