"""Cuts a model into a pipeline of stages, each a model of its own."""

from lowtide.passes.split.carving import stage_models
from lowtide.passes.split.cutting import Cut, TooFewPlaces, best_cuts
from lowtide.passes.split.describing import describe

__all__ = ["Cut", "TooFewPlaces", "best_cuts", "describe", "stage_models"]
