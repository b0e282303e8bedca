"""A rewritten model that competes with the reference."""

from dataclasses import dataclass, field

from lowtide.graph.onnx.files import OnnxModel


@dataclass(frozen=True, eq=False)
class Candidate:
    """`peak_bytes` and `overhead` are a cost model's."""

    model: OnnxModel
    peak_bytes: int
    overhead: float = 0.0
    loops: int = 0
    """How many it adds. Each costs a little at any input size."""
    changes: dict[str, str] = field(default_factory=dict)
    """What each pass did to it, by the pass's name."""
