import math
import random

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper

import lowtide
from lowtide.graph.onnx.conversion import inlined
from lowtide.graph.onnx.files import load_model
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.reorder import apply_schedule
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.passes.chunk.candidates import Chunker
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.fuse.codegen import write_model
from lowtide.passes.fuse.fusion import flatten, fuse
from lowtide.passes.fuse.recompute import Cloner, Limits, recompute_edges
from lowtide.passes.order import best_order
from lowtide.passes.pin import pin
from lowtide.passes.simplify import simplify
from lowtide.solvers.effort import NEVER
from tests.onnx_models import Sketch, saved
from tests.passes.branchy_models import WIDTH, loaded, recomputing

pytestmark = pytest.mark.slow

ROWS = 32
RANDOM = {"Dropout", "RandomNormal", "RandomNormalLike", "RandomUniformLike"}


def branch(op_type, value, name):
    node = helper.make_node(op_type, [value], [name], name)
    return helper.make_graph([node], name, [], [helper.make_tensor_value_info(name, 1, None)])


def noisy(seed):
    """Every draw has a twin, is cheap, and is read early and late, which tempts each pass."""
    draw, s = random.Random(seed), Sketch()
    x = state = s.input("x", ROWS, WIDTH)
    makers = [
        s.RandomUniformLike,
        lambda wide: s.Dropout(wide, 0.5, np.array(True)),
        lambda _: s.RandomNormal(shape=[ROWS, 8 * WIDTH]),
        lambda wide: s.Noise(wide, domain="local"),
        lambda wide: s.If(
            s.Greater(s.ReduceSum(x), 0.0),
            then_branch=branch("RandomUniformLike", wide, f"then{len(s.nodes)}"),
            else_branch=branch("Neg", wide, f"else{len(s.nodes)}"),
        ),
    ]
    wides = []
    for make in draw.sample(makers, 3) + makers[3:4]:
        wide = s.Tile(draw.choice([x, state]), [1, 8])
        wides += [s.Tanh(make(wide)), make(wide)]
        state = s.Add(state, s.ReduceMax(draw.choice(wides), [1]))
    for wide in draw.sample(wides, len(wides)):
        state = s.Add(state, s.ReduceMax(s.Mul(wide, s.Tile(state, [1, 8])), [1]))
    model = s.model(state, domains=["local"])
    body = [helper.make_node("RandomNormalLike", ["i"], ["o"], "noise")]
    model.functions.append(
        helper.make_function("local", "Noise", ["i"], ["o"], body, model.opset_import[:1])
    )
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info(state, 1, [ROWS, WIDTH]))
    return model


def draws(model):
    """Each random node, and whether a loop repeats it."""

    def within(graph, looped):
        for node in graph.node:
            if node.op_type in RANDOM:
                yield node.name, node.op_type, looped
            for body in (
                each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH
            ):
                yield from within(body, looped or node.op_type != "If")

    return list(within(ir.to_proto(inlined(model).ir).graph, False))


def rewrites(model, inputs):
    yield simplify(model, {}, merge_large=True)[0]
    env = infer_shapes(model.ir, inputs)
    chunker = Chunker(model, Sizes.of(model.ir, inputs))
    for each in list(chunker.search(NEVER.within(0.3)))[:3]:
        yield chunker.rewrite(each).model
    flat = flatten(model, lambda each: infer_shapes(each.ir, inputs))
    cloner = Cloner(flat)
    limits = Limits({"long_term": 0, "short_term": 0}, None, math.inf, NEVER.within(0.3))
    fused = recompute_edges(fuse(flat, most_inputs=16), cloner, limits)
    yield write_model(flat, fused.fused, cloner.orderable)
    graph = lower(model, env)
    for schedule in (best_order(graph), recomputing(graph)):
        yield apply_schedule(model, schedule)
        yield pin(model, env, schedule).model


@pytest.mark.parametrize("seed", range(2))
def test_no_pass_repeats_merges_or_reorders_a_draw(seed, tmp_path):
    model, inputs, _ = loaded(noisy(seed), tmp_path, ROWS)
    expected = draws(model)
    assert len(expected) == 8
    for rewritten in rewrites(inlined(model), inputs):
        assert draws(rewritten) == expected


def test_an_optimized_model_draws_the_same_numbers_in_the_same_order(tmp_path):
    path, out = saved(noisy(3), tmp_path), tmp_path / "out"
    options = {"target": "arena", "max_overhead": "900%", "time_limit": 1, "cache": False}
    result = lowtide.optimize(path, out, **options)
    assert "beside the reference" in result.verification.method
    assert not any("Dropped" in warning for warning in result.warnings)
    (effects,) = (stage for stage in result.stages if stage.name == "effects")
    assert "8 random operators" in effects.summary
    assert draws(load_model(out / "model.onnx")) == draws(load_model(path))
