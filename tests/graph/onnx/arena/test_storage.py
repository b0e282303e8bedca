import random
from dataclasses import replace

import numpy as np
import pytest

from lowtide.graph.buffers import peak_bytes
from lowtide.graph.onnx.arena.replay import replay
from lowtide.graph.onnx.arena.storage import storage_of
from lowtide.graph.onnx.structure import graphs_within
from lowtide.graph.plans import InvalidPlan, Plan
from lowtide.passes.pack import pool_by_form
from tests.graph.examples import overlaps
from tests.graph.onnx.arena.random_models import random_model
from tests.graph.textual import env_of, parse, run

SWAP = """g (float[8] x, int64 n) => (float[8] y, float[8] z) {
    k = Neg(x) j = Abs(x) c = Exp(x)
    y, z = Loop(n, "", k, j) <body = b (int64 i, bool go, float[8] p, float[8] q)
        => (bool on, float[8] p2, float[8] q2) {
        on = Identity(go) p2 = Add(q, c) t = Softmax(p) q2 = Add(t, p) }> }"""


def planned(folder, text, *, in_place=True):
    """The pool hands bytes on as soon as they are free, so a short lifetime shows."""
    model = parse(folder, text)
    env = env_of(model)
    storage = storage_of(model, env, in_place=in_place)
    offsets = pool_by_form(storage.buffers, {}, alignment=1)
    plan = Plan((), storage.buffers, offsets, storage.layout)
    replay(model.ir, env, plan)
    return model, env, plan


def written_over(plan):
    return {n: p.source for n, p in plan.layout.values.items() if p.sharing == "in_place"}


def execute(model, plan, feeds):
    """Follows the steps as the manual words them, with real numbers in a real arena."""
    steps, places = plan.layout.steps, plan.layout.values
    offsets = dict(zip(plan.buffers.ids, plan.offsets.tolist(), strict=True))
    arena = np.zeros(plan.arena_bytes, np.uint8)
    nodes = {node.name: node for graph in graphs_within(model.ir.graph) for node in graph}
    outside = feeds | {n: v.const_value.numpy() for n, v in model.ir.graph.initializers.items()}
    makers = {value.name: node for node in nodes.values() for value in node.outputs}
    env = env_of(model)
    kinds = {value.name: (info.dtype.numpy(), info.shape) for value, info in env.items()}

    def get(name):
        place = places[name]
        if place.storage != "arena":
            return outside[name] if name in outside else compute(makers[name])
        dtype, shape = kinds[name.removesuffix(":next")]
        return arena[offsets[place.buffer] :][: place.size].view(dtype).reshape(shape)

    def compute(node):
        return OPERATORS[node.op_type](*(get(value.name) for value in node.inputs))

    at, trips, taken = 0, {}, {}
    while at < len(steps):
        step, at = steps[at], at + 1
        node = nodes[step.node]
        body = node.attributes["body"].as_graph() if "body" in node.attributes else None
        if step.kind == "run" and places[node.outputs[0].name].sharing != "view":
            get(node.outputs[0].name)[...] = compute(node)
        elif step.kind == "test":
            taken[node] = "then_branch" if get(node.inputs[0].name) else "else_branch"
        elif step.kind == "branch" and step.body != taken[node]:
            at = step.jump
        elif step.kind == "enter":
            trips[node] = 0
        elif step.kind == "trip" and trips[node] == len(get(node.outputs[-1].name)):
            at = step.jump
        elif step.kind == "trip" and node.op_type == "Scan":
            get(body.inputs[-1].name)[...] = feeds["rows"][trips[node]]
        elif step.kind == "repeat":
            get(node.outputs[-1].name)[trips[node]] = get(body.outputs[-1].name)
            at, trips[node] = step.jump, trips[node] + 1
        for source, target in step.copies:
            get(target)[...] = get(source)
    return [get(value.name) for value in model.ir.graph.outputs]


OPERATORS = {
    "Neg": np.negative,
    "Tanh": np.tanh,
    "Identity": np.copy,
    "Flatten": np.copy,
    "Transpose": lambda x: x.T.copy(),
    "Softmax": lambda x: (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True),
    "Add": np.add,
    "Sub": np.subtract,
    "Max": np.maximum,
    "ReduceMax": lambda x, _: x.max(0, keepdims=True),
    "ReduceSum": lambda x, _: x.sum(0),
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_a_random_model_run_in_its_arena_gives_onnxruntimes_answers(tmp_path, seed):
    text = random_model(random.Random(seed))
    model, _, plan = planned(tmp_path, text, in_place=seed % 4 > 0)
    assert not overlaps(plan.buffers, plan.offsets)
    assert {place.storage for place in plan.layout.values.values()} <= {
        "arena",
        "input",
        "constant",
    }
    draw = np.random.default_rng(seed).standard_normal
    feeds = {"x": draw((3, 3), np.float32), "rows": draw((2, 3, 3), np.float32)}
    feeds |= {"yes": np.array(True), "no": np.array(False)}
    for found, expected in zip(execute(model, plan, feeds), run(model, feeds), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("a = Neg(x) b = Exp(a) y = Tanh(b)", {"b": "a", "y": "b"}),
        ("a = Neg(x) v = Identity(a) b = Exp(a) y = MatMul(b, v)", {}),
        ("a = Neg(x) v = Flatten(a) y = Add(v, a)", {"y": "v"}),
        ("v = Identity(x) y = Exp(v)", {}),
        ("y = Neg(x) unread = Exp(y)", {}),
        ("a = ReduceMax(x) y = Add(a, x)", {}),
        ("a = Cast<to = 10>(x) y = Cast<to = 1>(a)", {}),
        ("a = Cast<to = 6>(x) y = Cast<to = 1>(a)", {"y": "a"}),
        ("a = Neg(x) y = Softmax(a)", {}),
    ],
)
def test_only_a_dying_input_laid_out_alike_is_overwritten(tmp_path, nodes, expected):
    _, _, plan = planned(tmp_path, f"g (float[4, 4] x) => (float[4, 4] y) {{ {nodes} }}")
    assert written_over(plan) == expected


def test_sub_byte_values_are_packed(tmp_path):
    text = "g (float[7] x) => (float[7] y) { a = Cast<to = 22>(x) y = Cast<to = 1>(a) }"
    assert planned(tmp_path, text)[2].layout.values["a"].size == 4


def test_branches_share_space_and_make_the_result_where_it_stays(tmp_path):
    text = """g (float[100] x, bool c) => (float[100] y) { y = If(c) <
        then_branch = t () => (float[100] p) { a = Softmax(x) p = Softmax(a) },
        else_branch = e () => (float[100] q) { b = Softmax(x) q = Softmax(b) }> }"""
    plan = planned(tmp_path, text)[2]
    assert peak_bytes(plan.buffers) == 800
    assert not any(step.copies for step in plan.layout.steps)


def test_a_loop_overwrites_what_it_carries_and_not_what_it_captures(tmp_path):
    plan = planned(tmp_path, SWAP)[2]
    assert written_over(plan) == {"p": "k", "q": "j", "p2": "q", "q2": "t"}


def test_a_carried_value_that_grows_is_left_out(tmp_path):
    text = """g (float[2] x, int64 n) => (float[m] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[k] p) => (bool on, float[l] q) {
            on = Identity(go) t = Neg(p) q = Concat<axis = 0>(t, x) }> }"""
    places = planned(tmp_path, text)[2].layout.values
    assert {places[name].storage for name in "ptqy"} == {"dynamic"}


@pytest.mark.parametrize(("moved", "onto"), [("t", "c"), ("t", "k"), ("j", "k")])
def test_the_replay_refuses_bytes_that_are_still_needed(tmp_path, moved, onto):
    model, env, plan = planned(tmp_path, SWAP)
    offsets = plan.offsets.copy()
    offsets[plan.buffers.ids.index(moved)] = offsets[plan.buffers.ids.index(onto)]
    with pytest.raises(InvalidPlan):
        replay(model.ir, env, replace(plan, offsets=offsets))


def test_the_replay_refuses_copies_in_the_wrong_order(tmp_path):
    model, env, plan = planned(tmp_path, SWAP)
    steps = tuple(replace(step, copies=step.copies[::-1]) for step in plan.layout.steps)
    with pytest.raises(InvalidPlan, match="something else"):
        replay(model.ir, env, replace(plan, layout=replace(plan.layout, steps=steps)))


ODD = {
    "input returned": "g (float[2] x) => (float[2] x) {}",
    "empty": "g (float[0] x) => (float[0] y) { a = Neg(x) v = Identity(a) y = Abs(v) }",
    "mask": "g (float[2] x) => (float[2] y, bool[2] m) { a = Neg(x) y, m = Dropout(a) }",
    "uneven branches": """g (float[2] x, bool c) => (float[n] y) { y = If(c) <
        then_branch = t () => (float[2] p) { p = Neg(x) },
        else_branch = e () => (float[0] q) { q = Constant<value = float[0] {}>() }> }""",
    "untaken branch": """g (float[2] x) => (float[n] y) <bool c = {1}> { y = If(c) <
        then_branch = t () => (float[2] p) { p = Neg(x) },
        else_branch = e () => (float[0] q) { q = Constant<value = float[0] {}>() }> }""",
    "one result twice": """g (float[2] x, bool c) => (float[2] y, float[2] z) { y, z = If(c) <
        then_branch = t () => (float[2] p, float[2] p) { p = Neg(x) },
        else_branch = e () => (float[2] q, float[2] r) <float[2] q = {1, 2}> { r = Abs(q) }> }""",
    "plain swap": """g (float[2] x, int64 n, bool c) => (float[2] y, float[2] z) {
        a = Neg(x) y, z = Loop(n, c, a, a) <body = b (int64 i, bool go, float[2] p, float[2] q)
            => (bool go, float[2] q, float[2] p) {}> }""",
    "starts empty": """g (float[0] x, float[2] w, int64 n) => (float[m] y) {
        a = Neg(x) y = Loop(n, "", a) <body = b (int64 i, bool go, float[k] p)
            => (bool go, float[l] q) { q = Concat<axis = 0>(p, w) }> }""",
    "sequences": """g (float[2] x) => (float[n] y) { a = Neg(x) s = SequenceConstruct(a, x)
        u = SequenceMap(s) <body = b (float[2] p) => (float[2] q) { t = Abs(p) q = Add(t, a) }>
        y = ConcatFromSequence<axis = 0>(u) }""",
}


@pytest.mark.parametrize("text", ODD.values(), ids=ODD)
def test_odd_models_replay_with_a_place_for_every_value(tmp_path, text):
    model, _, plan = planned(tmp_path, text)
    made = {value.name for node in model.ir.graph.all_nodes() for value in node.outputs}
    assert made <= plan.layout.values.keys()
