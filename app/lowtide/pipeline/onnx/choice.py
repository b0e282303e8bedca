"""Where the search for a better model starts, and what it ends with."""

import math
from dataclasses import dataclass

from lowtide.contract.results import Measured, RecomputedEdge, Verification
from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.plans import Plan
from lowtide.pipeline.onnx.profiler import Profiler
from lowtide.pipeline.onnx.verify import Verifier
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.session import RunFailed


@dataclass(frozen=True)
class Baseline:
    graph: CostGraph
    plan: Plan
    memory_bytes: int
    """The figure to lower, and what a budget in percent is a share of."""
    loader: Loader
    verifier: Verifier | None
    """At smaller sizes, if the model is too large to measure."""
    profiler: Profiler | None = None
    obstacle: RunFailed | None = None
    """Why there is no profiler."""

    def overhead_of(self, graph: CostGraph) -> float:
        own, other = (math.fsum(node.cost for node in each.nodes) for each in (self.graph, graph))
        return other / own - 1 if own else 0.0

    def unverified(self) -> Verification:
        reason = f"onnxruntime can't run the model here: {self.obstacle}"
        return Verification(status="skipped", reason=reason)


@dataclass(frozen=True)
class Checked:
    """What the search verified of a rewrite that can't be run at its own sizes."""

    source: OnnxModel
    model: OnnxModel
    verification: Verification


@dataclass(frozen=True)
class Choice:
    model: OnnxModel
    graph: CostGraph
    plan: Plan
    memory_bytes: int
    measured: Measured | None = None
    recomputed_edges: tuple[RecomputedEdge, ...] = ()
    checked: Checked | None = None
    unwrapped: OnnxModel | None = None
    """The model that `graph` is of, where `model` may have the release pass's If around it."""
