"""Calls on a stored session. Each starts from files alone, as after a restart."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from lowtide import BadInput
from lowtide.contract import sessions
from lowtide.contract.sessions import Call, EvaluateOptions, Log, Step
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


def test_two_insertions_stay_two_draws_in_later_calls(call):
    twins = (op("RandomNormal", name, shape=[3]) for name in (None, "b"))
    first, second = call(*twins).names
    call(op("Sub", "difference", first, second))
    assert all(call(fetch=["difference"]).values["difference"].data)
    with pytest.raises(BadInput, match="already has a value named b"):
        call(op("RandomNormal", "b", shape=[3]))


def test_a_log_in_which_two_insertions_became_one_node_keeps_its_values(call, tmp_path):
    """The log and the draw are what 0.1.0 gave for `a` and `b` inserted alike, and `a - b`."""
    stored = {"outputs": 1, "named": True, "kept": True, "content": None}
    nodes = [
        {**op("RandomNormal", "a", shape=[2]), "version": 2, **stored},
        {**op("Sub", "d", "a", "a"), "version": 1, **stored},
    ]
    log = {"seed": 3, "opset": 21, "nodes": nodes, "aliases": {"b": "a"}, "format": 1}
    (tmp_path / sessions.LOG).write_text(json.dumps(log))
    a, b, d = (each.data for each in call(fetch=["a", "b", "d"]).values.values())
    assert a == b == [-0.8445792198181152, 1.80540931224823]
    assert d == [0, 0]


def test_the_manuals_step_sets_two_variables_at_once(call):
    manual = (Path(__file__).parents[2] / "docs/eager.md").read_text()
    [step] = re.findall(r"```json\n(.*?)```", manual, re.DOTALL)
    call(
        holding("variable", "u", 1.0),
        holding("variable", "v", 2.0),
        op("Mul", "product", "u", "v"),
        op("Mul", "loss", "product", "product"),
        {"op": "gradient", "inputs": ["loss", "u", "v"]},
        *(op("Mul", f"{name}.change", f"{name}.grad", {"data": 0.1}) for name in "uv"),
        *(op("Sub", f"{name}.next", name, f"{name}.change") for name in "uv"),
    )
    values = call(json.loads(step), fetch=["u", "v", "product"]).values
    assert [each.data for each in values.values()] == pytest.approx([0.2, 1.6, 0.32])


def test_one_step_sets_variables_to_a_name_a_tensor_and_an_upload(call, tmp_path):
    np.savez(tmp_path / "w.npz", w=np.float32(7))
    call(*(holding("variable", name, 1.0) for name in "uvw"))
    step = {"op": "set", "values": {"u": {"data": 5}, "v": "u", "w": None}}
    values = call(step, inputs=tmp_path / "w.npz", fetch=["u", "v", "w"]).values
    assert [each.data for each in values.values()] == [5, 1, 7]


@pytest.mark.parametrize(
    "fields",
    [{"op": "Neg"}, {"name": "u"}, {"inputs": ["v"]}, {"value": {"data": 1}}, {"values": {}}],
)
def test_values_are_for_a_set_step_that_has_nothing_else(fields):
    with pytest.raises(ValidationError, match="values"):
        Step.model_validate({"op": "set", "values": {"u": "v"}, **fields})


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
        ({"op": "set", "values": {"x": "a", "a": "x"}}, "no variable"),
        (holding("variable", "v", [[1], [1, 2]]), "no array of numbers"),
        (holding("variable", "v", None), "no array of numbers"),
        ({"op": "variable", "name": "v"}, "has no value"),
        (op("ConstantOfShape", "y", {"data": [2]}, value={"numbers": 1}), "no tensor"),
    ],
)
def test_a_bad_step_is_named(call, step, words):
    with pytest.raises(BadInput, match=f"steps.2: .*{words}"):
        call(holding("variable", "x", 1.0), op("Neg", "a", "x"), step)
