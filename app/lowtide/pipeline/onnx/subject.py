"""The model that a job works on, at the sizes to optimize for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from lowtide.contract.results import Verification
from lowtide.graph.buffers import peak_bytes
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import buffers_of, listed
from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.samples import generate_sample
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.symbolic.tensors import MOST_ENTRIES
from lowtide.graph.onnx.tensor_info import Feeds, ShapeEnv, TensorInfo
from lowtide.runtime.ort.session import RunFailed


@dataclass(frozen=True)
class Subject:
    """The reference: the user's model after the transforms that they asked for."""

    model: OnnxModel
    unfrozen: OnnxModel
    """What is measured as "before". Frozen shapes alone can cost onnxruntime a third more memory,
    and a gain over that would flatter the result."""
    inputs: Mapping[str, TensorInfo]
    given_sample: Feeds | None
    env: ShapeEnv
    traced: Mapping[str, TensorInfo]
    """What only a run could tell, by value name."""
    obstacle: RunFailed | None = None
    """Why the model is not to be run at these sizes, if that is known before measuring it."""
    trained: Feeds = field(default_factory=dict)
    """The defaults that were taken out of `model`: of trained weights, and overridden ones."""
    constants: Feeds = field(default_factory=dict)
    """The inputs of the file that the option `constants` has fixed."""
    forward: "Subject | None" = None
    """What a joint graph was made from."""
    checks: tuple[Verification, ...] = ()
    """Of the transforms that led here."""
    source: "Subject | None" = None
    """The reference, if `model` is a simplified form of it."""

    @property
    def reference(self) -> "Subject":
        return self.source or self

    @property
    def is_frozen(self) -> bool:
        return self.reference.model is not self.unfrozen

    @cached_property
    def flat(self) -> OnnxModel:
        """The model with its functions inlined, if they can be."""
        try:
            return inlined(self.model)
        except NotConvertible:
            return self.model

    @property
    def inputs_with_settings(self) -> Mapping[str, TensorInfo]:
        """With the contents of the sample's small arrays, which may decide sizes."""
        given = self.given_sample or {}
        return {
            name: replace(info, data=given.get(name)) if info.elements <= MOST_ENTRIES else info
            for name, info in self.inputs.items()
        }

    def sample(self, seed: int) -> Feeds:
        return self.given_sample or generate_sample(self.model, self.inputs, seed) | self.trained

    @cached_property
    def graph(self) -> CostGraph:
        return lower(self.model, self.env)

    def lowered(self, model: OnnxModel) -> CostGraph:
        """The cost graph of the reference or of a rewrite of it."""
        return self.graph if model is self.model else lower(model, self.env_of(model))

    def peak_bytes(self, model: OnnxModel) -> int:
        """Planned, in the order of its nodes."""
        graph = self.lowered(model)
        return peak_bytes(buffers_of(graph, listed(graph)))

    def env_of(self, model: OnnxModel) -> ShapeEnv:
        same = model is self.model
        return self.env if same else infer_shapes(model.ir, self.inputs, self.traced)
