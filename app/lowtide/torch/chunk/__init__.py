"""Computes a joint graph's large tensors a piece at a time, in loops.

Axis `rules` say how an operator's operands and results are cut together. `regions` follows them
from each large tensor to all the operators that make or read it, in both passes, and `stages` finds
the fewest loops that can run those. Where `linearity` shows that a region's gradients are multiples
of one scalar, that is a single loop in the forward pass. `rewrite` writes the new graph, in which
each loop is one node: a `loop` around a `body`.
"""
