"""An ONNX model as a program: for a runtime that places its own tensors, or for an arena."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

from lowtide.contract.results import RecomputedEdge
from lowtide.graph.buffers import BufferList, peak_bytes
from lowtide.graph.costs import CostGraph
from lowtide.graph.layout import Layout
from lowtide.graph.lifetimes import Schedule, buffers_of, listed
from lowtide.graph.onnx.arena.storage import Storage, storage_of
from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.costs import tiled_scratch_bytes
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.tensor_info import Feeds, ShapeEnv, TensorInfo
from lowtide.passes.portable import lowered
from lowtide.passes.program import GraphProgram
from lowtide.passes.weights.layout import WeightLayout

_Analysis = TypeVar("_Analysis")

Tracer = Callable[["SizedModel"], Mapping[str, TensorInfo]]
"""Runs a model on its sample, and gives the shapes that inference can't."""


@dataclass(frozen=True, eq=False)
class SizedModel:
    """A model at the sizes to optimize for."""

    model: OnnxModel
    inputs: Mapping[str, TensorInfo]
    given_sample: Feeds | None = None
    traced: Mapping[str, TensorInfo] = field(default_factory=dict)
    """What only a run could tell, by value name."""
    tracer: Tracer = lambda _: {}
    _analyses: dict[object, Any] = field(default_factory=dict, init=False)

    @cached_property
    def env(self) -> ShapeEnv:
        return infer_shapes(self.model.ir, self.inputs, self.traced)

    @cached_property
    def graph(self) -> CostGraph:
        return lower(self.model, self.env)

    @cached_property
    def peak_bytes(self) -> int:
        """Planned, in the order of its nodes."""
        return peak_bytes(buffers_of(self.graph, listed(self.graph)))

    @cached_property
    def flat(self) -> "SizedModel":
        """With its functions inlined, if they can be."""
        try:
            return self.rewritten(inlined(self.model))
        except NotConvertible:
            return self

    def rewritten(self, model: OnnxModel) -> "SizedModel":
        """Another model, at the same sizes."""
        if model is self.model:
            return self
        return SizedModel(model, self.inputs, self.given_sample, self.traced, self.tracer)

    def env_of(self, model: OnnxModel) -> ShapeEnv:
        return self.rewritten(model).env

    def analysis(self, analyze: Callable[["SizedModel"], _Analysis]) -> _Analysis:
        """A pass's own analysis, which is computed once for its `propose` and its `apply`."""
        if analyze not in self._analyses:
            self._analyses[analyze] = analyze(self)
        found: _Analysis = self._analyses[analyze]
        return found


@dataclass(frozen=True)
class LoopSummary:
    root: str
    """A loop within another has the root of the outermost."""
    along: str
    nodes: int
    trips: int
    depth: int


@dataclass(frozen=True)
class Loops:
    """What chunking made of a model. Where that can't be run, the two are compared in parts."""

    source: SizedModel
    chunked: OnnxModel
    outline: tuple[LoopSummary, ...]
    """Each loop is followed by those within it."""
    small_overhead: float = 0.0
    """What their fixed costs add to a small request, by an estimate."""


@dataclass(frozen=True, eq=False, kw_only=True)
class OnnxProgram(GraphProgram):
    sized: SizedModel
    wrap: Callable[[OnnxModel], OnnxModel] | None = None
    """Applied last. It keeps the model's nodes, so passes and plans go on seeing those."""
    weights: WeightLayout | None = None
    """Only where they are mapped. It is applied after `wrap`."""
    is_portable: bool = False
    """It is lowered, after `weights`, to the forms that other runtimes take too."""
    loops: Loops | None = None
    recomputed_edges: tuple[RecomputedEdge, ...] = ()

    @property
    def model(self) -> OnnxModel:
        return self.sized.model

    @property
    def code(self) -> object:
        return self.sized, self.wrap, self.weights

    @cached_property
    def shipped(self) -> OnnxModel:
        """What is run and written."""
        model = self.wrap(self.model) if self.wrap else self.model
        model = self.weights(model) if self.weights else model
        return lowered(model) if self.is_portable else model

    @property
    def graph(self) -> CostGraph:
        return self.sized.graph

    def rewritten(self, model: OnnxModel) -> Self:
        return replace(self, sized=self.sized.rewritten(model), order=None)


@dataclass(frozen=True, eq=False, kw_only=True)
class ArenaProgram(OnnxProgram):
    """Its nodes are listed as they run, and its buffers include those within bodies."""

    in_place: bool = False

    @property
    def graph(self) -> CostGraph:
        return self.sized.analysis(_tiled_graph)

    @property
    def storage(self) -> Storage:
        return self.sized.analysis(_storage_in_place if self.in_place else _storage)

    @cached_property
    def buffers(self) -> BufferList:
        return self.storage.buffers

    @property
    def forms(self) -> Mapping[str, str]:
        return self.storage.forms

    @property
    def layout(self) -> Layout:
        return self.storage.layout

    def scheduled(self, schedule: Schedule) -> Self:
        if schedule == listed(self.graph):
            return self
        return self.rewritten(apply_schedule(self.model, schedule))


def _tiled_graph(sized: SizedModel) -> CostGraph:
    return lower(sized.model, sized.env, tiled_scratch_bytes)


def _storage(sized: SizedModel) -> Storage:
    return storage_of(sized.model, sized.env, in_place=False)


def _storage_in_place(sized: SizedModel) -> Storage:
    return storage_of(sized.model, sized.env, in_place=True)
