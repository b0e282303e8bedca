"""Draws a whole model: a narrow input, a few wide blocks, and narrow outputs."""

import numpy as np
import onnx
from onnx import helper

from tests.fuzz.jobs.blocks import extended, narrowed, operator_case, stack
from tests.fuzz.jobs.drafts import JobDraft, reads
from tests.fuzz.jobs.oracle import Original, Refused


def draw_model(seed):
    """The draft, and its model, which runs on the draft's sample."""
    random = np.random.default_rng(seed)
    while True:
        draft = JobDraft(random)
        with draft.attempt():
            original = Original(_model(draft, _outputs(draft)))
            original.optimized.run(draft.sample())
            return draft, original


def _outputs(d):
    starts = (*[_image] * 3, *[_stacked, _tokens, operator_case] * 2, _table)
    chain = [d.pick(*starts)(d)]
    if not d.shape(chain[0]):
        raise Refused("Blocks need an axis.")
    for _ in range(d.pick(1, 1, 2, 2, 3)):
        chain.append(extended(d, chain[-1]))
    outputs = [narrowed(d, d.Sin(chain[-1]) if d.chance(0.5) else chain[-1])]
    if d.chance(0.25):
        other = d.pick(*chain)
        outputs.append(
            d.pick(narrowed, narrowed, lambda d, x: d.Shape(x), lambda d, x: x)(d, other)
        )
    return outputs


def _image(d):
    if d.chance(0.3):
        return d.x("n", 4, "h", "w")
    return d.Conv(d.x("n", 1, "h", "w"), d.weight(4, 1, 1, 1, scale=1.5), d.weight(4))


def _stacked(d):
    """A loop over the batch is cheaper than any over rows, so mostly the batch is 1."""
    d.sizes["n"] = d.pick(1, 1, 1, d.sizes["n"])
    return stack(d, _image(d))


def _tokens(d):
    if d.chance(0.3):
        return d.Gather(d.weight(9, 8, scale=1), d.x("n", "h", dtype=np.int64, within=(0, 9)))
    return (
        d.MatMul(d.x("n", "h", 2), d.weight(2, 8, scale=1)) if d.chance(0.5) else d.x("n", "h", 8)
    )


def _table(d):
    """Its axes come from different inputs."""
    shapes = d.pick(
        (("h", 1), (1, "w")), (("n", "h", 1), ("n?", 1, "w")), (("h", "w?"), ("h?", "w"))
    )
    return d.Add(*(d.x(*shape) for shape in shapes))


def _model(d, outputs):
    results = list(map(d.declared, outputs))
    nodes = d.nodes if d.chance(0.2) else _live(d.nodes, outputs)
    read = {*reads(nodes), *outputs}
    d.inputs = [each for each in d.inputs if each.declared.name in read]
    if not d.sample():
        raise Refused("The outputs depend on no input.")
    weights = [each for each in d.weights if each.name in read]
    inputs = [each.declared for each in d.inputs]
    model = d.around(helper.make_graph(nodes, "drawn", inputs, results, weights))
    # onnx's inference takes a default for a constant, and would declare what is not so.
    if d.keeps_ranks and not any(each.has_default for each in d.inputs) and d.chance(0.4):
        return onnx.shape_inference.infer_shapes(model)
    return model


def _live(nodes, outputs):
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(reads([node]))
            kept.append(node)
    return kept[::-1]
