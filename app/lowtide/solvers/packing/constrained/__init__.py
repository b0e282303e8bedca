"""Packing buffers that have alignments of their own, fixed offsets, or gaps in their lifetimes."""
