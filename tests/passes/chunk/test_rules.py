"""Each rule, split against whole. LOWTIDE_SWEEP=20 draws twenty times as many nodes."""

import onnx
import pytest

from lowtide.graph.onnx.traits import Trait
from lowtide.passes.chunk.rules import AXIS_RULES
from lowtide.passes.chunk.rules.reductions import REDUCTION_RULES
from tests.passes.chunk.operator_cases import CASES
from tests.passes.chunk.splitting import SWEEP, Draft, forced_loops, subject_of

LATEST = 24
_RICH = {"Attention", "AveragePool", "Conv", "ConvTranspose", "MaxPool", "Pad", "Reshape", "Resize"}


def opsets(op):
    """The newest that onnxruntime has all kernels for, and the oldest that has the operator."""
    first = next(opset for opset in range(11, LATEST + 1) if onnx.defs.has(op, opset))
    return {"GlobalLpPool": 21}.get(op, LATEST), {"GroupNormalization": 21}.get(op, first)


def test_every_rule_has_a_case():
    assert set(CASES) == set(AXIS_RULES) | set(REDUCTION_RULES)


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted(CASES))
def test_pieces_make_the_whole(op):
    kinds = set()
    for seed in range(
        2 if op in Trait.ELEMENTWISE.op_types else SWEEP * (16 if op in _RICH else 4)
    ):
        draft = Draft(opsets(op)[(seed + seed // 2) % 2], seed, dynamic=seed % 2)
        subject = subject_of(draft, CASES[op](draft, op))
        for region, model in forced_loops(*subject.sized(), draft):
            print(f"seed {seed}, along {region.direction}")
            subject.assert_matched_by(model)
            if any(node.op_type == op for node in region.members):
                kinds.add("fold" if region.reduction else "axis")
    assert kinds == ({"axis", "fold"} if op in REDUCTION_RULES else {"axis"})
