import pytest

from lowtide.graph.onnx.traits import MICROSOFT
from lowtide.passes.chunk.prepare import prepared
from tests.passes.chunk.contrib_cases import self_attention
from tests.passes.chunk.operator_cases import attention, image
from tests.passes.chunk.random_graphs import flat_feed_forward, instance_norm
from tests.passes.chunk.splitting import SWEEP, Draft, forced_loops, subject_of


def split_nodes(draft, outputs, domains=()):
    """Checks the prepared model and its loops. For each axis, the operators that were split."""
    subject = subject_of(draft, outputs, domains)
    model, sizes = prepared(*subject.sized()) or subject.sized()
    subject.assert_matched_by(model)
    found = {}
    for region, looped in forced_loops(model, sizes, draft):
        subject.assert_matched_by(looped)
        found[region.axis] = [node.op_type for node in region.members]
    return found


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24 * SWEEP))
def test_any_attention_splits_by_query_rows(seed):
    draft = Draft(23 + seed // 2 % 2, seed, dynamic=seed % 2)
    found = split_nodes(draft, attention(draft))
    packed = len(draft.given["x0"][0]) == 3
    assert "Attention" in found[1 if packed else 2]


@pytest.mark.slow
@pytest.mark.parametrize("op", ["Attention", "MultiHeadAttention"])
@pytest.mark.parametrize("seed", range(8 * SWEEP))
def test_onnxruntimes_attentions_split_by_query_rows(op, seed):
    draft = Draft(11 if seed % 4 > 1 else 18, seed, dynamic=seed % 2)
    assert "MultiHeadAttention" in split_nodes(draft, self_attention(draft, op), [MICROSOFT])[1]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("opset", [11, 24])
class TestForms:
    def test_instance_norm_splits_by_rows(self, opset, dynamic):
        draft = Draft(opset, 0, dynamic)
        assert "Mul" in split_nodes(draft, instance_norm(draft, image(draft)))[2]

    def test_both_gemms_split_by_rows(self, opset, dynamic):
        draft = Draft(opset, 0, dynamic)
        result = flat_feed_forward(draft, draft.x("n", "h", 8))
        flat = draft.nodes[-1].input[0]
        assert split_nodes(draft, [flat, result])[0].count("Gemm") == 2


def test_a_model_with_nothing_to_prepare():
    draft = Draft(18, 0, dynamic=True)
    assert prepared(*subject_of(draft, draft.Reshape(image(draft), [-1])).sized()) is None
