"""Runs a solved schedule on Inductor's fused kernels.

`compiler` hands Inductor a partition: its own (`min_cut`) or the schedule's, which `barriers` keeps
Inductor from undoing. Loops and snapshots are `opaque` to it, and `bodies` compiles loops' bodies.
"""
