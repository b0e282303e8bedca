"""Operators that move elements and change none."""

import numpy as np

from lowtide.graph.onnx.operators import RuleTable
from lowtide.passes.builder import Term
from lowtide.passes.gradient.rules.indexing import or_by_number
from lowtide.passes.gradient.step import Rule, Step

RULES = RuleTable[Rule]()


@RULES.rule("Flatten", "Reshape", "Squeeze", "Unsqueeze")
def _view(s: Step, _: int) -> Term:
    return s.g.shaped(s.shape(s.x))


@RULES.rule("Transpose")
def _transpose(s: Step, _: int) -> Term:
    order = s.attr("perm")
    return s.g.op("Transpose", perm=tuple(np.argsort(order).tolist()) if order else None)


@RULES.rule("Concat")
def _concat(s: Step, index: int) -> Term:
    axis = s.attr("axis")
    if not (bounds := s.bounds):
        bounds.append(s.build.joined(0))
        for at in range(len(s.node.inputs)):
            bounds.append(bounds[-1] + s.size(s.input(at), axis))
    return s.g.sliced(bounds[index], bounds[index + 1], [axis])


@RULES.rule("Split")
def _split(s: Step, _: int) -> Term:
    parts = zip(s.gradients, s.node.outputs, strict=True)
    gradients = (g or s.zeros(s.term(y)) for g, y in parts)
    return s.build.op("Concat", *gradients, axis=s.attr("axis", 0))


@RULES.rule("Tile")
@or_by_number
def _tile(s: Step, _: int) -> Term:
    rank, repeats = s.rank(s.x), s.ints(1)
    pairs = (each for axis in range(rank) for each in (repeats[axis : axis + 1], s.size(s.x, axis)))
    return s.g.shaped(*pairs).sum(range(0, 2 * rank, 2)) if rank else s.g


@RULES.rule("SpaceToDepth")
def _space_to_depth(s: Step, _: int) -> Term:
    return s.g.op("DepthToSpace", blocksize=s.attr("blocksize"), mode=s.attr("mode", "DCR"))


@RULES.rule("DepthToSpace")
def _depth_to_space(s: Step, _: int) -> Term:
    block, shape = s.attr("blocksize"), s.shape(s.x)
    blocks = s.g.reshaped(0, 0, s.size(s.x, 2), block, s.size(s.x, 3), block)
    order = (0, 3, 5, 1, 2, 4) if s.attr("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.op("Transpose", perm=order).shaped(shape)


@RULES.rule("Trilu")
def _triangle(s: Step, _: int) -> Term:
    return s.g.op("Trilu", s.input(1) if s.has(1) else s.build.term(0), upper=s.attr("upper", 1))
