"""Fuse elementwise nodes into kernels, and recompute values between kernels.

`flat` inlines the model, `fusion` makes a `kernel_graph`, `search` picks the `edges` that
`cloning` recomputes, and `writing` makes a model of the result.

Precondition: opset `writing.LEAST_OPSET` or later, and functions that can be inlined.
Postcondition: the same interface and function. Only elementwise nodes and gathers are repeated.
"""
