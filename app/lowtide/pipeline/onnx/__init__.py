"""A job on an ONNX model: its reference, its transforms, and verifying what is delivered."""
