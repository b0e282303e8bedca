"""A model to run in a loop, with output names that are awkward in an .npz."""

import onnx.parser


def doubling_model():
    """`file` is twice `x`, and `/sum/0` is its sum."""
    return onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        doubling (float[3] x) => (float[3] file, float "/sum/0") {
            file = Add(x, x)
            "/sum/0" = ReduceSum<keepdims = 0>(file)
        }""").SerializeToString()
