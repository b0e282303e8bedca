"""Exact packing: it finds the smallest arena, and proves it so, if it is given the time."""

from lowtide.solvers.packing.exact.restarts import is_searchable, tighten, warm_up

__all__ = ["is_searchable", "tighten", "warm_up"]
