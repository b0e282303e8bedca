"""Calls on a stored session. Each starts from files alone, as after a restart."""

import shutil

import numpy as np
import pytest

from lowtide import BadInput
from lowtide.contract import sessions
from lowtide.contract.sessions import Call, EvaluateOptions, Log
from lowtide.eager.calls import evaluate


@pytest.fixture
def call(tmp_path):
    (tmp_path / sessions.LOG).write_text(Log(seed=3, opset=21).model_dump_json())

    def call(*steps, keep=True, inputs=None, **options):
        (tmp_path / sessions.CALL).write_text(Call(steps=steps).model_dump_json())
        evaluation = evaluate(tmp_path, tmp_path, EvaluateOptions(**options), inputs)
        if keep:
            shutil.copytree(tmp_path / sessions.NEXT, tmp_path, dirs_exist_ok=True)
        shutil.rmtree(tmp_path / sessions.NEXT)
        return evaluation

    return call


def holding(op, name, data):
    return {"op": op, "name": name, "value": {"data": data}}


def op(op, name, *inputs, **attributes):
    return {"op": op, "name": name, "inputs": inputs, "attributes": attributes}


def test_values_are_memoised_by_content(call):
    first = call(
        holding("variable", "x", [1.0, 2.0]),
        holding("constant", "c", [1.0, 1.0]),
        op("Neg", "n", "c"),
        op("Add", "y", "x", "n"),
        op("Mul", "z", "y", {"data": 2}),
    )
    assert first.ran == ["n", "y", "z"]
    again = call(op("Mul", "twin", "y", {"data": 2}), fetch=["twin"])
    assert (again.ran, again.names, again.values["twin"].data) == ([], ["z"], [0, 2])
    changed = call(holding("set", "x", ["NaN", 5]), fetch=["twin"])
    assert (changed.ran, changed.values["twin"].data) == (["y", "z"], ["NaN", 8])
    back = call(holding("set", "x", [1, 2]), fetch=["z"])
    assert (back.ran, back.values["z"].data, back.values["z"].version) == ([], [0, 2], 3)


def test_recorded_steps_wait_for_a_fetch(call):
    steps = holding("variable", "x", 1.0), op("Neg", "a", "x"), op("Exp", "b", "a")
    assert call(*steps, op("Sin", "other", "x"), record=True).ran == []
    assert call(fetch=["b"]).ran == ["a", "b"]
    assert call(fetch=["b"]).ran == []


def test_a_repeated_attempt_draws_the_same_and_the_next_call_anew(call):
    call(op("RandomUniform", "r", shape=[3]), op("Neg", "y", "r"))
    lost, repeated, following = call(fetch=["y"], keep=False), call(fetch=["y"]), call(fetch=["y"])
    assert lost == repeated
    assert following.ran == ["r", "y"]
    assert following.values["y"].data != repeated.values["y"].data


def test_gradients_train_across_calls(call, tmp_path):
    np.savez(tmp_path / "w.npz", w=np.array([1, 2], np.float32))
    call(
        {"op": "variable", "name": "w"},
        op("Mul", "squares", "w", "w"),
        op("ReduceSum", "loss", "squares", keepdims=0),
        {"op": "gradient", "inputs": ["loss", "w"]},
        op("Mul", "change", "w.grad", {"data": 0.25}),
        op("Sub", "next", "w", "change"),
        inputs=tmp_path / "w.npz",
    )
    losses = [call(op("set", "w", "next"), fetch=["loss"]).values["loss"].data for _ in range(2)]
    assert losses == [5 / 4, 5 / 16]


def test_a_type_that_an_npz_lacks_is_never_memoised_or_sent(call):
    call(holding("variable", "x", 1.5), op("Cast", "narrow", "x", to="bfloat16"))
    assert call(op("Cast", "y", "narrow", to="float32"), fetch=["y"]).ran == ["narrow", "y"]
    with pytest.raises(BadInput, match="narrow is bfloat16"):
        call(fetch=["narrow"])


def test_limits_refuse_growth_and_evict_only_what_can_be_made_again(call, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_NODES", 3)
    monkeypatch.setattr(sessions, "MOST_STORED_BYTES", 8)
    call(holding("variable", "x", [1.0, 2.0]), op("Neg", "a", "x"), op("Abs", "b", "x"))
    assert call(fetch=["b"]).ran == []
    assert call(fetch=["a"]).ran == ["a"]
    with pytest.raises(BadInput, match="limit of 3 nodes"):
        call(op("Sin", "c", "x"))
    monkeypatch.setattr(sessions, "MOST_STORED_BYTES", 4)
    with pytest.raises(BadInput, match="constants and variables"):
        call()


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (op("Neg", "y", "missing"), "no value missing"),
        (op("Neg", "x", "a"), "already has"),
        (op("Neg", "x", "x"), "already has"),
        (holding("set", "a", 1.0), "no variable"),
        (holding("variable", "v", [[1], [1, 2]]), "no array of numbers"),
        (holding("variable", "v", None), "no array of numbers"),
        ({"op": "variable", "name": "v"}, "has no value"),
        (op("ConstantOfShape", "y", {"data": [2]}, value={"numbers": 1}), "no tensor"),
    ],
)
def test_a_bad_step_is_named(call, step, words):
    with pytest.raises(BadInput, match=f"steps.2: .*{words}"):
        call(holding("variable", "x", 1.0), op("Neg", "a", "x"), step)
