"""The catalogue of passes: what each is for, and which graphs it can work on."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["onnx", "cost_graph", "buffers"]

KIND_NAMES: dict[Kind, str] = {
    "onnx": "an ONNX model",
    "cost_graph": "a cost graph",
    "buffers": "a buffer list",
}


@dataclass(frozen=True)
class PassInfo:
    name: str
    summary: str
    kinds: tuple[Kind, ...]
    needs_arena: bool = False


PASSES = {
    info.name: info
    for info in (
        PassInfo("chunk", "Compute large tensors a piece at a time, in a loop.", ("onnx",)),
        PassInfo("fuse", "Join elementwise nodes into kernels.", ("onnx",), needs_arena=True),
        PassInfo("release", "Make onnxruntime free each tensor after its last use.", ("onnx",)),
        PassInfo("order", "Run nodes in the order with the lowest peak.", ("onnx", "cost_graph")),
        PassInfo("recompute", "Free values early and make them again.", ("onnx", "cost_graph")),
        PassInfo("pack", "Share one arena among buffers.", ("onnx", "cost_graph", "buffers")),
    )
}
