import numpy as np
import onnx
import pytest

import lowtide
from lowtide.eager import Session
from lowtide.files.outputs import replacing_npz
from lowtide.graph.onnx import writer
from tests.files.test_folder import contents, room_for, save_model


def export(path, fill=1):
    session = Session()
    weight = session.constant(np.full(4096, fill, np.float32))
    session.export({"y": session.variable(np.ones(4096, np.float32)) + weight}, path)


def test_an_export_touches_no_file_but_the_one_named(tmp_path):
    own = dict.fromkeys(("m.onnx.data", "m.onnx.part"), b"the user's")
    for name, content in own.items():
        (tmp_path / name).write_bytes(content)
    export(tmp_path / "m.onnx")
    assert contents(tmp_path) == own | {"m.onnx": (tmp_path / "m.onnx").read_bytes()}


def test_a_large_export_replaces_only_the_data_of_the_model_that_it_replaces(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MOST_INLINE_BYTES", 5000)
    for fill in (1, 2):
        export(tmp_path / "m.onnx", fill)
    [weight] = onnx.load(tmp_path / "m.onnx").graph.initializer
    assert (onnx.numpy_helper.to_array(weight) == 2).all()
    (tmp_path / "m.onnx").rename(tmp_path / "best.onnx")
    before = contents(tmp_path)
    with pytest.raises(lowtide.BadInput, match=r"overwrite .*m\.onnx\.data"):
        export(tmp_path / "m.onnx", 3)
    assert contents(tmp_path) == before


def test_a_full_disk_names_the_output(tmp_path):
    with (
        pytest.raises(lowtide.BadInput, match=r"don't fit in the output .*m\.onnx"),
        room_for(9000),
    ):
        export(tmp_path / "m.onnx")
    assert contents(tmp_path) == {}


def test_outputs_never_replace_an_npz_that_holds_the_models_weights(tmp_path):
    model = save_model(tmp_path / "m.onnx", "w.npz")
    np.savez(tmp_path / "w.npz", w=np.ones(8192, np.float32))
    with (
        pytest.raises(lowtide.BadInput, match="the model's weights"),
        replacing_npz(tmp_path / "w.npz", model=model, inputs=None),
    ):
        pass


def test_a_file_that_appears_during_a_run_is_kept(tmp_path):
    with (
        pytest.raises(lowtide.BadInput, match=r"no \.npz"),
        replacing_npz(tmp_path / "y", model=None, inputs=None),
    ):
        (tmp_path / "y").write_text("the user's")
    assert contents(tmp_path) == {"y": b"the user's"}
