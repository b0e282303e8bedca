"""Computes large tensors a piece at a time. docs/architecture.md gives the method."""
