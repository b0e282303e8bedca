import gzip
import hashlib
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.source import read_source

CSV = "id,lower,upper,size\né,0,2,8\n"
JSON = """{"version": 1, "inputs": [], "outputs": ["é"], "values": {"é": {"bytes": 8}},
"nodes": [{"name": "n", "inputs": [], "outputs": ["é"], "cost": 1}]}"""


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def gzipped(data):
    return gzip.compress(data, mtime=0)


def read(folder, data):
    (folder / "upload").write_bytes(data)
    return read_source(folder / "upload", folder / "scratch")


WRAPPERS = {
    "plain": bytes,
    "gzip": gzipped,
    "zip": lambda data: zipped({"top/": "", "top/g": data, "__MACOSX/top/._g": "\0"}),
    "gzip in zip": lambda data: zipped({"g.gz": gzipped(data), "README": "hello"}),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_text_is_read_in_any_wrapper_and_encoding(tmp_path, wrapper, encoding):
    sent = WRAPPERS[wrapper](CSV.encode(encoding))
    buffers = read(tmp_path, sent)
    assert (buffers.kind, buffers.graph.ids) == ("buffers", ("é",))
    assert buffers.content_hash == hashlib.sha256(sent).hexdigest()
    graph = read(tmp_path, WRAPPERS[wrapper](JSON.encode(encoding)))
    assert (graph.kind, graph.graph.outputs) == ("cost_graph", ("é",))


@pytest.mark.parametrize("name", ["net.onnx", "net"])
def test_a_zipped_model_is_found_among_its_files(tmp_path, name):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { y = Add(x, w) }'
    )
    weight = np.arange(4, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "m", save_as_external_data=True, location="w", size_threshold=0)
    files = {f"top/{name}": (tmp_path / "m").read_bytes(), "top/w": (tmp_path / "w").read_bytes()}
    (tmp_path / "w").unlink()
    source = read(tmp_path, zipped(files | {"top/config.json": "{}", "top/._net.onnx": "\0"}))
    assert source.kind == "onnx"
    assert source.graph.ir.graph.initializers["w"].const_value.numpy().tolist() == [0, 1, 2, 3]


REFUSED = {
    "empty": b" \n",
    "binary data": bytes(range(256)),
    "no header": b"Dear reader,\nthis is a letter.",
    "not a cost graph": b'{"hidden_size": 384}',
    "not valid JSON at line 1": b"// exported today\n" + JSON.encode(),
    "nested too deeply": b"[" * 100_000,
    "not valid UTF-16": CSV.encode("utf-16")[:-1],
    "cut short": gzipped(CSV.encode())[:-9],
    "damaged": zipped({"a.csv": CSV})[:-9],
    "nested more": gzipped(gzipped(gzipped(gzipped(CSV.encode())))),
    "zip is empty": zipped({}),
    "outside the archive": zipped({"../a.csv": CSV}),
    "points outside": zipped({"/a.csv": CSV}),
    "can't be unpacked": zipped({"a.onnx": "\x08\x09", "a.onnx/b": CSV}),
    "2 files that could be": zipped({"a.onnx": "", "b.onnx": ""}),
    "PyTorch": zipped({"model/data.pkl": "", "model/data/0": ""}),
    "pickle": pickle.dumps({"weight": 1}),
    "NumPy": zipped({"x.npy": ""}),
    "safetensors": b'\x08\1\0\0\0\0\0\0{"w":{}}',
    "TFLite": b"\x1c\0\0\0TFL3\0\0",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
    "HTML": b"\n<!DOCTYPE html><title>404</title>",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_other_files_are_named_for_what_they_are(tmp_path, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, REFUSED[cause])


def test_a_wrong_path_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        read_source(tmp_path / "absent", tmp_path)
    with pytest.raises(BadInput, match="not a regular file"):
        read_source(tmp_path, tmp_path)
