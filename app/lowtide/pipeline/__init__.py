"""A job from end to end: read a graph, search for the best program, and write what came of it."""

from lowtide.pipeline.driver import inspect, optimize

__all__ = ["inspect", "optimize"]
