"""Exact ordering, one segment of a graph at a time."""
