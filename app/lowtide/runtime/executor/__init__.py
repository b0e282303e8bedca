"""Runs a model inside the arena that its plan lays out."""

from lowtide.runtime.executor.interpreter import Executor
from lowtide.runtime.executor.planner import plannable, planned, unplanned

__all__ = ["Executor", "plannable", "planned", "unplanned"]
