from tests.passes.chunk.random_graphs import quantized_feed_forward
from tests.passes.chunk.splitting import Draft, forced_loops, subject_of


def test_weights_are_dequantized_inside_the_loop():
    draft = Draft(18, 0, dynamic=True)
    subject = subject_of(draft, quantized_feed_forward(draft, draft.x("n", "h", 8)))
    by_tokens = next(m for region, m in forced_loops(*subject.sized(), draft) if region.axis == 1)
    subject.assert_matched_by(by_tokens)
    assert "DequantizeLinear" not in {node.op_type for node in by_tokens.ir.graph}
