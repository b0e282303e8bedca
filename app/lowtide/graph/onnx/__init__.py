"""ONNX models: reading, writing, sizing and lowering to a cost graph."""
