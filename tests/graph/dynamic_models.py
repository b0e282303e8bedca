"""Tiny models that take only some sizes: decoders with a cache, and a strided network."""

import onnx

from lowtide.graph.onnx.files import load_model
from tests.graph.textual import parse

_PLAIN = """
g (int64[batch, "{new}"] input_ids, int64[batch, "{total}"] attention_mask,
   int64[batch, "{new}"] position_ids, float[batch, "{past}", "{width}"] keys)
    => (float[batch, "{new}", 2] logits, float[batch, ?, 2] grown)
<float[3, 2] words = {{1, 2, 3, 4, 5, 6}}, int64[2] table = {{{positions}, 2}},
 int64[1] one = {{1}}> {{
    places = ConstantOfShape(table) where = Gather(places, position_ids)
    what = Gather(words, input_ids) new = Add(what, where)
    grown = Concat <axis = 1> (keys, new) turned = Transpose <perm = [0, 2, 1]> (grown)
    scores = MatMul(new, turned) kept = Cast <to = 1> (attention_mask) row = Unsqueeze(kept, one)
    masked = Mul(scores, row) weights = Softmax(masked) logits = MatMul(weights, grown)
}}"""

_FUSED = """
<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
g (float[batch_size, sequence_length, 64] inputs_embeds, int64[batch_size, n] attention_mask,
   float[batch_size, 1, past_sequence_length, head] k,
   float[batch_size, 1, past_sequence_length, head] v)
    => (float[batch_size, sequence_length, 32] y, float[batch_size, 1, n, head] new_k,
        float[batch_size, 1, n, head] new_v)
<int64[1] axes = {1}, int64 one = {1}> {
    kept = ReduceSum <keepdims = 0> (attention_mask, axes) last = Sub(kept, one)
    lasts = Cast <to = 6> (last)
    shape = Shape(attention_mask) width = Gather(shape, one) total = Cast <to = 6> (width)
    y, new_k, new_v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
        (inputs_embeds, , , k, v, lasts, total)
}"""


def plain_decoder(folder, *, new="sequence", past="past", total="total", width="d", positions=99):
    names = {"new": new, "past": past, "total": total, "width": width}
    return parse(folder, _PLAIN.format(**names, positions=positions))


def fused_decoder(folder):
    onnx.save(onnx.parser.parse_model(_FUSED), folder / "fused.onnx")
    return load_model(folder / "fused.onnx")


def strided_network(folder):
    """Its skip connection fits only at multiples of 8."""
    text = """g (float[n, 1, w] x) => (float[n, 1, w] y) <float[3] scales = {1, 1, 8}> {
        low = MaxPool <kernel_shape = [8], strides = [8]> (x) up = Resize(low, , scales)
        y = Add(x, up) }"""
    return parse(folder, text)
