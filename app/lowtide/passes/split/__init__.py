"""Cuts a model into a pipeline of stages, each a model of its own.

Postcondition: each stage reads only the model's inputs and earlier stages' outputs, and run in
turn they give the model's outputs. A cut passes through no body and no quantized operator.
"""

from lowtide.passes.split.cuts import Cut, TooFewPlaces, best_cuts
from lowtide.passes.split.extract_subgraph import stage_models
from lowtide.passes.split.summary import describe

__all__ = ["Cut", "TooFewPlaces", "best_cuts", "describe", "stage_models"]
