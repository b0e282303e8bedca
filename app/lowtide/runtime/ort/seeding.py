"""Making random operators repeatable, so that two models can be compared."""

import zlib
from collections.abc import Iterator
from contextlib import suppress

import onnx_ir as ir

from lowtide.graph.onnx.conversion import NotConvertible, inlined
from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.operators import all_nodes, draws_numbers

SEED_RANGE = 1 << 24
"""Most operators take their seed as a float32, which holds these integers exactly."""


def seeded(model: OnnxModel, seed: int) -> OnnxModel:
    """The model if nothing in it needs a seed, else a clone in which nothing does.

    A node's seed follows from its name. So a model and a rewrite that keeps its random nodes draw
    the same numbers on their n-th runs. Successive runs of one session still differ.
    """
    if not any(True for _ in _unseeded(model.ir)):
        return model
    with suppress(NotConvertible):  # Or every call of a function would draw the same numbers.
        model = inlined(model)
    clone = clone_model(model)
    for node in _unseeded(clone.ir):
        set_own_seed(node, seed)
    return clone


def set_own_seed(node: ir.Node, seed: float) -> None:
    """Gives a random node a seed that follows from `seed` and its name."""
    own = zlib.crc32(f"{seed}/{node.name}".encode()) % SEED_RANGE
    attribute = ir.AttrInt64 if node.op_type == "Dropout" else ir.AttrFloat32
    node.attributes["seed"] = attribute("seed", own)


def _unseeded(model: ir.Model) -> Iterator[ir.Node]:
    return (n for n in all_nodes(model) if draws_numbers(n) and "seed" not in n.attributes)
