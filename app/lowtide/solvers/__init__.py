"""Ordering, recomputation and packing, over arrays."""
