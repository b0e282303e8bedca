import json
from pathlib import Path

import numpy as np
import pytest

import lowtide
from tests.cli.test_engine import run  # noqa: F401
from tests.pipeline.doubling import doubling_model

X = np.float32([1, 2, 3])


@pytest.fixture
def command(run):  # noqa: F811
    Path("m.onnx").write_bytes(doubling_model())
    np.savez("x.npz", x=X)
    Path("link.npz").symlink_to("x.npz")
    return run


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_outputs_are_fed_back_and_keep_their_names(command):
    line = "run m.onnx --inputs x.npz -o new/y --loop-size 3 --feed-back file=x --check"
    status, out, _ = command(line)
    assert status == 0
    assert "Ran 3 steps" in out
    assert "/sum/0: 12 -> 48" in out
    with np.load("new/y") as outputs:
        assert {name: outputs[name].tolist() for name in outputs} == {
            "file": [8, 16, 24],
            "/sum/0": 48,
        }
    assert command(line)[0] == 0
    assert list(Path("new").iterdir()) == [Path("new/y")]


def test_json_stays_json_when_a_number_overflows(command):
    np.savez("x.npz", x=np.float32([1e38, 0, 0]))
    status, out, _ = command(
        "run m.onnx --inputs x.npz -o y.npz --loop-size 2 --feed-back file=x --json"
    )
    assert (status, json.loads(out)["scalars"]) == (0, {"/sum/0": [pytest.approx(2e38), None]})


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("m.onnx --inputs x.npz -o x.npz", "the inputs"),
        ("m.onnx --inputs x.npz -o link.npz", "the inputs"),
        ("m.onnx --inputs x.npz -o absent/../x.npz", "the inputs"),
        ("m.onnx --inputs x.npz -o m.onnx", "no .npz"),
        ("m.onnx --inputs x.npz -o .", "not a regular file"),
        ("m.onnx --inputs x.npz -o m.onnx/y.npz", "can't be written"),
        ("m.onnx -o y.npz", "lacks x"),
        ("m.onnx --inputs m.onnx -o y.npz", "no .npz"),
        ("absent.onnx --inputs x.npz -o y.npz", "absent.onnx"),
        ("graph.json --inputs x.npz -o y.npz", "ONNX"),
        ("m.onnx --inputs x.npz -o y.npz --device tpu", "'cpu' or 'cuda'"),
        ("m.onnx --inputs x.npz -o y.npz --loop-size 0", "loop_size"),
        ("m.onnx --inputs x.npz -o y.npz --feed-back file", "--feed-back w.next=w"),
        ("m.onnx --inputs x.npz -o y.npz --feed-back a=x --feed-back b=x", "more than one"),
        ("m.onnx --inputs x.npz -o y.npz --feed-back fiel=x", "fiel"),
    ],
)
def test_bad_input_is_status_2_and_changes_no_file(command, line, said):
    before = files()
    status, out, err = command(f"run {line}")
    assert (status, out, files()) == (2, "", before)
    assert said in err


@pytest.mark.usefixtures("command")
def test_python_takes_arrays_and_the_same_options():
    ran = lowtide.run("m.onnx", {"x": [1, 2, 3]}, loop_size=2, feed_back={"file": "x"})
    np.testing.assert_array_equal(ran.outputs["file"], 4 * X)
    assert (ran.summary.steps, ran.summary.scalars) == (2, {"/sum/0": [12, 24]})
    assert lowtide.run("m.onnx", "x.npz").outputs["/sum/0"] == 12
    with pytest.raises(lowtide.BadInput, match="input x is no array"):
        lowtide.run("m.onnx", {"x": [[1], [2, 3]]})
    with pytest.raises(lowtide.BadInput, match="mean loop_size"):
        lowtide.run("m.onnx", "x.npz", loopsize=2)
