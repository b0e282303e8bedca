"""A rewritten model that competes with the reference."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from lowtide.graph.onnx.files import OnnxModel
from lowtide.passes.chunk.rewrite import LoopSummary
from lowtide.passes.decisions import Chunking, Pinning
from lowtide.passes.release import release


class Release(Enum):
    """The forms that `release` gives a model."""

    NO_PATTERN = auto()
    """onnxruntime allocates no block for all tensors at once."""
    NO_REUSE = auto()
    """Nor does it keep a dead tensor's buffer for a later one."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """`peak_bytes` and `overhead` are a cost model's."""

    source: OnnxModel | Callable[[], OnnxModel]
    """The model, or what writes it once: most candidates are never looked at."""
    peak_bytes: int
    overhead: float = 0.0
    changes: dict[str, str] = field(default_factory=dict)
    """What each pass did to it, by the pass's name."""
    outline: tuple[LoopSummary, ...] = ()
    """Its loops, each followed by those within it."""
    inner_bytes: int = 0
    """The peak without the model's outputs."""
    apart_bytes: int = 0
    """The outputs, and weights that a repeated node makes a runtime prepare a second time."""
    planned_overhead: float = 0.0
    """By the cost graph, which knows nothing of caches. An arena's plan is held to this one."""
    release: Release | None = None
    chunking: Chunking | None = None
    pinning: Pinning | None = None
    """With `release`, all that it takes to make it again."""

    @property
    def model(self) -> OnnxModel:
        return self.source() if callable(self.source) else self.source

    @property
    def loops(self) -> int:
        """How many it adds. Each costs a little at any input size."""
        return len(self.outline)

    @cached_property
    def shipped(self) -> OnnxModel:
        """What is measured and written. Plans describe `model`, which has the same nodes."""
        if self.release is None:
            return self.model
        return release(self.model, hide_shapes=self.release is Release.NO_REUSE)
