"""Exact packing: it finds the smallest arena, and proves it so, if it is given the time."""
