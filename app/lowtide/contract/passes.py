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
    needs_arena: str = ""
    """Why it needs target=arena, if it does."""
    excludes: tuple[str, ...] = ()
    on_request: bool = False


PASSES = {
    info.name: info
    for info in (
        PassInfo("chunk", "Compute large tensors a piece at a time, in a loop.", ("onnx",)),
        PassInfo(
            "fuse",
            "Join elementwise nodes into kernels.",
            ("onnx",),
            needs_arena="onnxruntime runs a kernel's nodes one by one",
        ),
        PassInfo("release", "Make onnxruntime free each tensor after its last use.", ("onnx",)),
        PassInfo("order", "Run nodes in the order with the lowest peak.", ("onnx", "cost_graph")),
        PassInfo("recompute", "Free values early and make them again.", ("onnx", "cost_graph")),
        PassInfo(
            "in_place",
            "Write an elementwise result over an input that dies with it.",
            ("onnx",),
            needs_arena="onnxruntime places its own tensors",
        ),
        PassInfo(
            "pool",
            "Reuse only freed buffers of the same shape and type.",
            ("onnx", "cost_graph", "buffers"),
            excludes=("in_place", "pack"),
            on_request=True,
        ),
        PassInfo("pack", "Share one arena among buffers.", ("onnx", "cost_graph", "buffers")),
    )
}
