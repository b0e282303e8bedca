"""Runs a model inside the arena that its plan lays out."""

from lowtide.runtime.executor.machine import Executor
from lowtide.runtime.executor.plannable import plannable
from lowtide.runtime.executor.planning import planned, unplanned

__all__ = ["Executor", "plannable", "planned", "unplanned"]
