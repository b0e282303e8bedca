"""Fuse elementwise nodes into kernels, and recompute values between kernels."""
