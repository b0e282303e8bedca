"""Runs a model inside the arena that its plan lays out."""

from lowtide.runtime.executor.machine import Executor
from lowtide.runtime.executor.planning import planned, simplified, unplanned

__all__ = ["Executor", "planned", "simplified", "unplanned"]
