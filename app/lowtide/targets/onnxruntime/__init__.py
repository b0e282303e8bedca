"""The target `onnxruntime`: the memory that stock onnxruntime holds while it runs a model.

No candidate is run whole. `allocator` predicts its memory from the `optimized` graph, and `latency`
its time from one trip of each kind of loop.
"""
