import random
import re
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from lowtide import BadInput
from lowtide.eager import Session


def names(*values):
    return tuple(value.name for value in values)


def test_a_reader_runs_again_only_when_asked_for_after_a_change():
    session = Session()
    x, fixed = session.variable([1.0, 2.0]), session.constant([3.0, 4.0]) * 2
    assert session.ran == names(fixed)
    y = x + fixed
    z = -y
    assert (z.numpy().tolist(), session.ran) == ([-7, -10], ())
    x.set([0, 1])
    assert (session.ran, x.version, y.version) == ((), 2, 1)
    assert x + fixed is y
    assert (session.ran, y.version, z.version) == (names(y), 2, 1)
    assert (z.numpy().tolist(), session.ran) == ([-6, -9], names(z))


def test_updating_one_input_of_a_thousand_nodes_runs_exactly_its_dependants():
    session, chance = Session(), random.Random(0)
    numbers = [chance.random() for _ in range(40)]
    values = [session.variable(np.float64(number)) for number in numbers]
    pairs = {}
    while len(values) < 1000:
        if (pair := tuple(chance.sample(range(len(values)), 2))) not in pairs:
            pairs[pair] = len(values)
            values.append(values[pair[0]] - values[pair[1]])
    for changed in (0, 17):
        numbers[changed] = 5.0
        values[changed].set(5.0)
        expected, reached = list(numbers), {changed}
        for (a, b), at in pairs.items():
            expected.append(expected[a] - expected[b])
            reached |= {at} if {a, b} & reached else set()
        assert session.flush(*values) == expected
        assert session.ran == names(*(values[at] for at in sorted(reached)[1:]))
        assert 0 < len(session.ran) < 900


@pytest.mark.slow
def test_a_chain_may_be_deeper_than_the_stack():
    session = Session()
    y = x = session.variable(1.0)
    for _ in range(3001):
        y = -y
    x.set(2.0)
    assert (y.numpy(), len(session.ran)) == (-2, 3001)


def test_random_operators_draw_on_every_request_and_follow_the_seed():
    def draws(seed):
        session = Session(seed=seed)
        noise = session.op("RandomNormal", shape=[4], seed=1)
        doubled = noise * 2
        first, twice = session.flush(noise, doubled)
        assert session.ran == names(noise, doubled)
        np.testing.assert_array_equal(twice, first * 2)
        assert noise * 2 is doubled
        assert session.ran == names(noise, doubled)
        return first.tolist(), noise.numpy().tolist()

    assert draws(1) == draws(1) != draws(2)
    assert draws(1)[0] != draws(1)[1]


RANDOM_OPERATORS = {
    "RandomNormal": lambda x: ((), {"shape": [64]}),
    "RandomUniform": lambda x: ((), {"shape": [64]}),
    "RandomNormalLike": lambda x: ((x,), {}),
    "RandomUniformLike": lambda x: ((x,), {}),
    "Bernoulli": lambda x: ((x,), {}),
    "Multinomial": lambda x: ((x,), {"sample_size": 64}),
    "Dropout": lambda x: ((x, 0.5, True), {}),
}


@pytest.mark.parametrize("seed", [{}, {"seed": 1}], ids=["unseeded", "one seed"])
@pytest.mark.parametrize("op", RANDOM_OPERATORS)
def test_two_insertions_are_two_draws_also_in_an_export(op, seed, tmp_path):
    session, halves = Session(), np.full((1, 64), 0.5, np.float32)
    x = session.variable(halves, name="x")
    inputs, attributes = RANDOM_OPERATORS[op](x)
    difference = session.op(op, *inputs, **attributes, **seed)
    difference -= session.op(op, *inputs, **attributes, **seed)
    assert difference.numpy().any()
    x.set(halves * 0.9)
    assert difference.numpy().any()
    session.export({"difference": difference}, path := tmp_path / "model.onnx")
    runtime = onnxruntime.InferenceSession(path)
    assert runtime.run(None, {"x": halves} if inputs else {})[0].any()


@pytest.mark.parametrize("attributes", [{}, {"dtype": "int32"}])
def test_an_exported_bernoulli_keeps_its_probabilities(attributes, tmp_path):
    session = Session()
    drawn = session.op("Bernoulli", [0.0, 1.0, 1.0], **attributes)
    session.export({"drawn": drawn}, path := tmp_path / "model.onnx")
    [answer] = onnxruntime.InferenceSession(path).run(["drawn"], {})
    assert (answer.tolist(), answer.dtype) == ([0, 1, 1], drawn.dtype)


def test_a_dropout_that_does_not_train_is_found_again():
    session = Session()
    x = session.variable([1.0])
    assert session.op("Dropout", x, 0.5, False) is session.op("Dropout", x, 0.5, False)


def test_variables_are_set_together_from_one_draw_or_not_at_all():
    session = Session()
    u, v = session.variable([1.0]), session.variable([2.0])
    session.set({u: v, v: u})
    assert (float(u), float(v)) == (2, 1)
    for mistake, words in (({v: [1.0, 2.0]}, "has shape"), ({-v: [1.0]}, "no variable")):
        with pytest.raises(BadInput, match=words):
            session.set({u: [5.0], **mistake})
    assert (float(u), u.version) == (2, 2)
    noise = session.op("RandomNormal", shape=[1])
    session.set({u: noise, v: -noise})
    assert float(u) == -float(v) != 0


def test_the_manuals_examples_take_a_true_step_of_gradient_descent():
    manual = (Path(__file__).parents[2] / "docs/eager.md").read_text().partition("## Exporting")[0]
    scope = {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, scope)
    assert (float(scope["u"]), float(scope["v"])) == pytest.approx((0.2, 1.6))


@pytest.mark.parametrize("callback", [False, True])
def test_a_source_and_its_readers_always_run(callback):
    session, buffer = Session(), np.zeros(2, np.float32)
    source = session.source((lambda: buffer) if callback else buffer)
    y = source + -session.variable([1.0, 1.0])
    before = source.numpy()
    for number in (5, 5, 7):
        buffer[:] = number
        assert (y.numpy().tolist(), session.ran) == ([number - 1] * 2, names(source, y))
    assert before.tolist() == [0, 0]


def test_a_flush_runs_what_is_needed_and_frees_intermediates():
    session = Session()
    y = x = session.variable(np.ones(1 << 18, np.float32))
    (-x).numpy()
    with session.record():
        unneeded = x * 3
        for _ in range(30):
            y = y + x
        assert (session.ran, y.version, y.shape) == ((), 0, x.shape)
    tracemalloc.start()
    [result] = session.flush(y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result[0], len(session.ran), unneeded.version) == (31, 30, 0)
    assert peak_bytes < 5 * result.nbytes
    assert (y.numpy()[0], session.ran) == (31, ())


def test_making_a_freed_value_again_leaves_its_readers_fresh():
    session = Session()
    with session.record():
        middle = session.variable(1.0) + 1
        end = middle * 2
    session.flush(end)
    assert (middle.numpy(), session.ran, middle.version) == (2, names(middle), 1)
    assert (end.numpy(), session.ran) == (4, ())


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda s, x: x @ x, r"MatMul\(x: FLOAT\[2, 3\], x: FLOAT\[2, 3\]\).*[Ii]ncompatible"),
        (lambda s, x: x + np.ones(3, np.int64), "type"),
        (lambda s, x: x + np.ones(4, np.float32), "dimensions"),
        (lambda s, x: s.op("Gather", x, [9]), "Gather"),
        (lambda s, x: s.op("Reshape", x, [5]), "Reshape"),
        (lambda s, x: s.op("Add", x), "Add"),
        (lambda s, x: s.op("matmul", x, x), "Did you mean MatMul"),
        (lambda s, x: s.op("Softmax", x, axes=1), "Did you mean axis"),
        (lambda s, x: s.op("Softmax", x, axis="last"), "INT"),
        (lambda s, x: s.op("Loop", x), "body"),
        (lambda s, x: s.op("SequenceConstruct", x), "tensors"),
        (lambda s, x: s.op("Cast", x, to=onnx.TensorProto.STRING), "numbers"),
        (lambda s, x: s.op("Relu", x, name="x"), "already"),
        (lambda s, x: x + Session().variable(1.0), "no value of this session"),
        (lambda s, x: x + "one", "no array of numbers"),
        (lambda s, x: s.op("Concat", [x, x], axis=0), "Pass each by itself"),
        (lambda s, x: s.flush([x]), "Pass each by itself"),
        (lambda s, x: s.op("ReduceSum", x, axes=[1]), "Pass it as input 1"),
        (lambda s, x: s.op(x, "Relu"), "Name one first"),
        (lambda s, x: s.op("Relu", x, name=3), "can't be a name"),
        (lambda s, x: s.export({"y": x}, "."), "is a folder"),
        (lambda s, x: s.export({1: x}, "unwritten.onnx"), "output's name"),
        (lambda s, x: s.gradients(x, x), "in a list"),
        (lambda s, x: s.gradients(x, [x]), r"^x is FLOAT\[2, 3\].*ReduceMean"),
        (lambda s, x: Session(seed=1.5), "integer"),
        (lambda s, x: Session(opset="21"), "opset '21'"),
        (lambda s, x: x.set([1.0]), r"shape \[2, 3\]"),
        (lambda s, x: s.set([x]), "Give each variable"),
        (lambda s, x: s.set({"x": 1.0}), "no value of this session"),
    ],
)
def test_a_mistake_is_raised_at_once_and_changes_nothing(mistake, words):
    session = Session()
    x = session.variable(np.ones((2, 3), np.float32), name="x")
    with pytest.raises(BadInput, match=words):
        mistake(session, x)
    assert ((-x).name, x.version) == ("Neg_1", 1)


def test_record_mode_checks_shapes_too():
    session = Session()
    x = session.variable(np.ones((2, 3), np.float32))
    with session.record():
        flat = session.op("Reshape", x, session.op("Shape", x, end=1) * 3)
        with pytest.raises(BadInput, match=r"FLOAT\[6\]"):
            flat + x
        with pytest.raises(BadInput, match="5 elements, not 6"):
            session.op("Reshape", flat, [5])


@pytest.mark.parametrize(
    ("op", "right", "wrong", "attributes"),
    [
        ("LayerNormalization", [(2, 4), (4,)], (5,), {}),
        ("LayerNormalization", [(2, 4), (4,), (1,)], (5,), {}),
        ("InstanceNormalization", [(2, 3, 4), (3,), (3,)], (4,), {}),
        ("GroupNormalization", [(2, 4, 4), (4,), (4,)], (3,), {"num_groups": 2}),
        ("PRelu", [(3,), (1,)], (2, 3), {}),
        ("Gemm", [(2, 3), (3, 5), (2, 1)], (4,), {}),
        ("Clip", [(2, 3), ()], (3,), {}),
        ("Conv", [(1, 4, 4), (2, 2, 3)], (2, 4, 3), {"group": 2}),
        ("Conv", [(1, 3, 4), (2, 3, 4)], (2, 3, 7), {}),
        ("Conv", [(1, 3, 4), (2, 3, 2)], (2, 3, 3), {"kernel_shape": [2]}),
        ("ConvTranspose", [(1, 3, 4), (3, 2, 3)], (2, 3, 3), {}),
        ("ConvTranspose", [(1, 3, 4), (3, 2, 3), (2,)], (3,), {}),
        ("MaxPool", [(1, 3, 5)], (1, 3, 4), {"kernel_shape": [5]}),
        ("DepthToSpace", [(1, 4, 2, 2)], (1, 6, 2, 2), {"blocksize": 2}),
        ("ScatterND", [(2, 3), [[0]], (1, 3)], (1, 1), {}),
        ("ScatterElements", [(2, 3), [[0, 1]], (1, 2)], (1, 1), {}),
        ("SoftmaxCrossEntropyLoss", [(2, 3), [0, 1]], [0], {}),
    ],
)
def test_a_last_input_that_onnx_lets_through_is_refused_unrun(op, right, wrong, attributes):
    session = Session()
    *inputs, wrong = (
        np.ones(x, np.float32) if isinstance(x, tuple) else x for x in (*right, wrong)
    )
    session.op(op, *inputs, **attributes)
    with session.record(), pytest.raises(BadInput, match=op):
        session.op(op, *inputs[:-1], wrong, **attributes)


def test_values_mix_with_numbers():
    x = Session().variable([0.5])
    assert (x / np.sqrt(4)).dtype == np.float32
    assert (float(9**x), int(x * 5)) == (pytest.approx(3), 2)


def test_a_shape_may_follow_contents():
    session = Session()
    x = session.variable([1, 0, 2])
    places = session.op("NonZero", x) + 1
    x.set([0, 0, 3])
    assert (places.shape, places.numpy().tolist()) == ((1, 1), [[3]])


def test_gradients_are_recorded_and_follow_their_variables():
    session, rng = Session(), np.random.default_rng(0)
    a, b = rng.standard_normal((5, 3), np.float32), rng.standard_normal((5, 2), np.float32)
    w = session.variable(np.zeros((3, 2), np.float32), name="w")
    error = a @ w - b
    loss = session.op("ReduceSum", error * error, keepdims=0)
    [gradient] = session.gradients(loss, [w])
    assert (session.ran, gradient.version) == ((), 0)
    assert session.gradients(loss, [w]) == [gradient]
    for _ in range(2):
        expected = 2 * a.T @ (a @ w.numpy() - b)
        np.testing.assert_allclose(gradient.numpy(), expected, atol=1e-5)
        assert not any(name.startswith("Constant") for name in session.ran)
        w.set(w - 0.05 * gradient)


def test_gradients_follow_a_shape_that_follows_contents():
    session = Session()
    w = session.variable([1.0, -2.0, 3.0])
    places = session.op("Transpose", session.op("NonZero", session.op("Greater", w, 0)))
    loss = session.op("ReduceMean", session.op("GatherND", w, places) ** 2, keepdims=0)
    [gradient] = session.gradients(loss, [w])
    assert gradient.numpy().tolist() == [1, 0, 3]
    w.set([-1, 2, -3])
    assert gradient.numpy().tolist() == [0, 4, 0]


@pytest.mark.parametrize(
    ("opset", "reduce", "by", "words"),
    [
        (21, "ReduceProd", 0, "no gradient rule for ReduceProd.*other operators"),
        (21, "ReduceSum", 1, "i is INT64.*only floats"),
        (13, "ReduceSum", 0, "need opset 16"),
    ],
)
def test_a_gradient_is_refused_in_a_sessions_terms(opset, reduce, by, words):
    session = Session(opset=opset)
    variables = session.variable([1.0, 2.0]), session.variable([0, 0], name="i")
    loss = session.op(reduce, session.op("Gather", *variables))
    with pytest.raises(BadInput, match=words) as refusal:
        session.gradients(loss, [variables[by]])
    assert not re.search("--|model", str(refusal.value))


def test_a_dropout_and_its_gradient_share_one_draw():
    session = Session()
    w = session.variable(np.ones(64, np.float32))
    dropped = session.op("Dropout", w, 0.5, True)
    [gradient] = session.gradients(session.op("ReduceSum", dropped, keepdims=0), [w])
    np.testing.assert_array_equal(*session.flush(dropped, gradient))


def test_gradients_use_the_draws_of_the_loss_and_add_none():
    session = Session()
    w = session.variable(np.ones(64, np.float32))
    first, second = (session.op("Dropout", w, 0.5, True) for _ in range(2))
    noise, other = (session.op("RandomNormal", shape=[64]) for _ in range(2))
    terms = first * noise - second * other
    loss = session.op("ReduceSum", terms, keepdims=0)
    [gradient] = session.gradients(loss, [w])
    assert session.gradients(loss, [w]) == [gradient]
    expected, found = session.flush(terms, gradient)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert found.any()


def test_an_export_gives_the_same_answers_in_onnxruntime(tmp_path):
    session, rng = Session(), np.random.default_rng(0)
    x = session.variable(np.zeros((2, 4), np.float32), name="x")
    hidden = session.op("Tanh", x @ rng.standard_normal((4, 4), np.float32), name="y")
    left, right = session.multi_op("Split", hidden, outputs=2, axis=1, num_outputs=2)
    outputs = {"y": left * right, "hidden": hidden, "again": hidden, "same": x}
    session.export(outputs, path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    x.set(fed := rng.standard_normal((2, 4), np.float32))
    answers = onnxruntime.InferenceSession(path).run(list(outputs), {"x": fed})
    for ours, theirs in zip(session.flush(*outputs.values()), answers, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.slow
def test_a_session_goes_straight_into_optimize(tmp_path):
    session = Session()
    x = session.variable(np.ones((4, 8), np.float32), name="x")
    result = session.optimize({"y": session.op("Tanh", x) * x}, tmp_path / "out", time_limit=5)
    assert result.kind == "onnx"
    assert onnx.load(tmp_path / "out" / "model.onnx").graph.output[0].name == "y"


@pytest.mark.parametrize("count", ["2", 2.0, 0])
def test_a_count_of_outputs_must_be_a_positive_integer(count):
    session = Session()
    with pytest.raises(BadInput, match="Ask for 1 to"):
        session.multi_op("TopK", session.variable([1.0, 2.0]), [1], outputs=count)


def test_a_constants_name_must_be_text():
    with pytest.raises(BadInput, match="can't be a name"):
        Session().constant([1.0], name=["x"])


def test_the_public_surface_is_what_the_manual_teaches():
    session = Session()
    taught = {
        session: "constant export flush gradients multi_op op optimize ran record set source "
        "variable",
        session.constant(1.0): "dtype name numpy shape version",
        session.variable(1.0): "dtype name numpy set shape version",
    }
    for thing, public in taught.items():
        assert [name for name in dir(thing) if not name.startswith("_")] == public.split()
