import io
import os
import tracemalloc
from hashlib import sha256
from zipfile import ZipFile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from lowtide import BadInput
from lowtide.client.upload_archive import graph_payload


def weight(location, *, external=True):
    tensor = numpy_helper.from_array(np.zeros(4, np.float32), "w")
    tensor.external_data.add(key="location", value=location)
    if external:
        tensor.data_location = onnx.TensorProto.EXTERNAL
    return tensor


def saved_model(folder, *weights, nodes=(), functions=()):
    graph = helper.make_graph(nodes, "g", [], [], weights)
    model = helper.make_model(graph, functions=functions)
    helper.set_model_props(model, {"location": "secret.txt"})
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    (folder / "secret.txt").write_text("Not for the server.")
    return folder / "m.onnx"


def test_a_model_goes_with_the_files_that_it_names_and_no_others(tmp_path):
    body = helper.make_graph([], "body", [], [], [weight("sub\\in_body")])
    constant = helper.make_node("Constant", [], ["c"], value=weight("./in_function"))
    model = saved_model(
        tmp_path,
        weight("plain"),
        weight("secret.txt", external=False),
        nodes=[helper.make_node("If", ["c"], [], then_branch=body)],
        functions=[helper.make_function("local", "f", [], ["c"], [constant], [])],
    )
    (tmp_path / "sub").mkdir()
    data = {name: name.encode() for name in ("plain", "sub/in_body", "in_function")}
    for name, content in data.items():
        (tmp_path / name).write_bytes(content)

    payload = graph_payload(model)
    sent = b"".join(payload.blocks())
    assert (payload.id, payload.size_bytes) == (sha256(sent).hexdigest(), len(sent))
    with ZipFile(io.BytesIO(sent)) as archive:
        packed = {name: archive.read(name) for name in archive.namelist()}
    assert packed == data | {"model.onnx": model.read_bytes()}

    os.utime(tmp_path / "plain", (0, 0))
    assert graph_payload(model.rename(tmp_path / "renamed.onnx")).id == payload.id


@pytest.mark.parametrize("keep_bytes", [None, -3], ids=["whole", "truncated"])
def test_a_file_without_external_data_goes_as_it_is(tmp_path, keep_bytes):
    model = saved_model(tmp_path)
    model.write_bytes(model.read_bytes()[:keep_bytes])
    assert b"".join(graph_payload(model).blocks()) == model.read_bytes()


@pytest.mark.parametrize(
    ("location", "said"),
    [
        ("../outer", "outside"),
        ("{tmp}/outer", "outside"),
        ("link", "outside"),
        ("absent", "missing"),
        ("", "missing"),
        ("a\0b", "no usable path"),
    ],
)
def test_data_that_is_not_in_the_folder_is_refused(tmp_path, location, said):
    model = saved_model(tmp_path / "folder", weight(location.format(tmp=tmp_path)))
    (tmp_path / "outer").write_bytes(b"Not for the server.")
    (tmp_path / "folder/link").symlink_to("../outer")
    with pytest.raises(BadInput, match=said):
        graph_payload(model)


def test_weights_are_never_held_whole(tmp_path):
    model = saved_model(tmp_path, weight("large"))
    with (tmp_path / "large").open("wb") as file:
        file.truncate(32 << 20)
    tracemalloc.start()
    try:
        size_bytes, (_, peak_bytes) = (
            graph_payload(model).size_bytes,
            tracemalloc.get_traced_memory(),
        )
    finally:
        tracemalloc.stop()
    assert peak_bytes < size_bytes / 4
