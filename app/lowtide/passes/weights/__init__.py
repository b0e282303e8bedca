"""Keeps weights out of onnxruntime's heap, so that only their mapped file holds them.

onnxruntime copies a weight that lies in the model's own file (`external`), that a kernel packs
(`prepack`), or that an optimizer computes another from (`external`, `opaque`). `tie` stores a
matrix and its transpose once. `layout` is the last step, which writes what `opaque` chose.

Postcondition of each: the same interface and function, with every weight's bits as they were.
"""
