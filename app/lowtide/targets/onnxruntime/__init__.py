"""The target `onnxruntime`: the memory that stock onnxruntime holds while it runs a model."""
