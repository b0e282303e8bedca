"""onnxruntime's contrib operators: their shapes and their pieces, against what it computes."""

import pytest

from lowtide.graph.onnx.traits import MICROSOFT
from lowtide.passes.chunk.rules.contrib import RULES
from tests.passes.chunk.contrib_cases import CASES
from tests.passes.chunk.splitting import SWEEP, Draft, forced_loops, subject_of

_RICH = {"Attention", "FusedMatMul", "GroupQueryAttention", "MultiHeadAttention", "RotaryEmbedding"}


def test_every_rule_has_a_case():
    assert set(CASES) >= set(RULES)


@pytest.mark.slow
@pytest.mark.parametrize("op", sorted(CASES))
def test_shapes_are_right_and_pieces_make_the_whole(op):
    is_split = False
    for seed in range(SWEEP * (6 if op in _RICH else 2)):
        draft = Draft(18, seed, dynamic=seed % 2)
        subject = subject_of(draft, CASES[op](draft, op), domains=[MICROSOFT])
        model, sizes = subject.sized()
        for value, answer in zip(model.ir.graph.outputs, subject.answers[0][1], strict=True):
            info = sizes[value].info
            assert (info.shape, info.dtype.numpy()) == (answer.shape, answer.dtype)
            assert sizes[value].has_proven_rank
            assert not sizes[value].is_measured
        for region, looped in forced_loops(model, sizes, draft):
            print(f"seed {seed}, along {region.direction}")
            subject.assert_matched_by(looped)
            is_split |= any(node.op_type == op for node in region.members)
    assert is_split == (op in RULES)
