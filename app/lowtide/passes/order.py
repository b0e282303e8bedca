"""Reorder nodes so that fewer bytes are live at once. No node is run twice."""

from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule
from lowtide.passes.dataflow import dataflow_of, named
from lowtide.solvers.ordering import least_peak_order


def best_order(graph: CostGraph) -> Schedule:
    """The order with the least peak among those tried. The listed order wins ties."""
    return named(graph, least_peak_order(dataflow_of(graph)))
