"""The effects stage: random operators draw in the file's order, once each.

Lowering chains them and marks them as not to be recomputed, which binds every scheduler. No axis
rule, kernel or simplification takes one in. `check_effects` holds each delivered model to that.
"""

from collections import Counter

import onnx_ir as ir

from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.files import InvalidModel, OnnxModel
from lowtide.graph.onnx.operators import draws_numbers, with_nested
from lowtide.pipeline.context import Context
from lowtide.pipeline.onnx.subject import Subject


def order_effects(context: Context, subject: Subject) -> None:
    if draws := _draws(subject.flat):
        with context.stage("effects") as stage:
            stage.summary = (
                f"Keeping {counted(len(draws), 'random operator')} in order, with none repeated "
                f"or merged: {listing(draws)}."
            )


def check_effects(rewritten: OnnxModel, subject: Subject) -> None:
    """A rewrite may lose only operators that never run, or whose numbers nothing reads."""
    if not (before := _draws(subject.flat)):
        return
    place = {name: at for at, name in enumerate(before)}
    after = [name for name in _draws(rewritten) if name in place]
    if extra := _kinds(rewritten) - _kinds(subject.flat):
        raise InvalidModel(f"The rewritten model repeats {listing(list(extra))}.")
    if after != sorted(after, key=place.__getitem__):
        raise InvalidModel(f"The rewritten model draws in another order: {listing(after)}.")


def _draws(model: OnnxModel) -> list[str]:
    return [str(node.name) for node in _random(model)]


def _kinds(model: OnnxModel) -> Counter[str]:
    return Counter(node.op_type for node in _random(model))


def _random(model: OnnxModel) -> list[ir.Node]:
    nodes = (inner for node in model.ir.graph for inner in with_nested(node))
    return list(filter(draws_numbers, nodes))
