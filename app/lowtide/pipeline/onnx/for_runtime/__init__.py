"""The search for the target `onnxruntime`, which measurements decide."""
