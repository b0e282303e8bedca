"""Fuse elementwise nodes into kernels, and recompute values between kernels.

`flat` inlines the model, `fusion` makes a `kernel_graph`, `recompute` lowers its peak, and
`codegen` makes a model of the result.

Precondition: opset `codegen.LEAST_OPSET` or later, and functions that can be inlined.
Postcondition: the same interface and function. Only elementwise nodes and gathers are repeated.
"""
