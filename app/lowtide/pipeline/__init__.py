"""A job from end to end: read a graph, run its stages, and write what came of them."""

from lowtide.passes.warm import warm_up
from lowtide.pipeline.inspecting import inspect
from lowtide.pipeline.optimizing import optimize

__all__ = ["inspect", "optimize", "warm_up"]
