import gzip
import hashlib
import io
import os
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
    "gzip in zip": lambda data: zipped({"g.gz": gzipped(data), "README": CSV}),
    "zip from Windows": lambda data: zipped(
        {"a\\b\\g.txt": data, "a\\Thumbs.db": b"\xd0\xcf\x11\xe0", "a\\config.json": "{}"}
    ),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32-le", "cp1252"]
)
def test_text_is_read_in_any_wrapper_and_encoding(tmp_path, wrapper, encoding):
    sent = WRAPPERS[wrapper](CSV.encode(encoding))
    buffers = read(tmp_path, sent)
    assert (buffers.kind, buffers.graph.ids) == ("buffers", ("é",))
    assert buffers.content_hash == hashlib.sha256(sent).hexdigest()
    graph = read(tmp_path, WRAPPERS[wrapper](JSON.encode(encoding)))
    assert (graph.kind, graph.graph.outputs) == ("cost_graph", ("é",))


@pytest.mark.parametrize("name", ["%1", "Ã", "ÉÈÀ", "/encoder/layer.0/MatMul_output_0"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "cp1252"])
def test_names_need_not_look_like_any_language(tmp_path, name, encoding):
    assert read(tmp_path, CSV.replace("é", name).encode(encoding)).graph.ids == (name,)


def test_a_dos_end_of_file_mark_does_not_make_a_short_file_binary(tmp_path):
    assert read(tmp_path, CSV.encode("cp1252") + b"\x1a").graph.ids == ("é",)


@pytest.mark.parametrize(
    "title", ["缓冲区", "[export]", "<!-- list -->", '"nodes": 2', "Not found"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-32-be"])
def test_a_title_does_not_hide_a_buffer_list(tmp_path, title, encoding):
    assert read(tmp_path, f"{title}\r{CSV}".encode(encoding)).graph.ids == ("é",)


@pytest.mark.parametrize("name", ["net.onnx", "net"])
def test_a_zipped_model_is_found_among_its_files(tmp_path, name):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]> g (float[4] x) => (float[4] y) { y = Add(x, w) }'
    )
    weight = np.arange(4, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, tmp_path / "m", save_as_external_data=True, location="é", size_threshold=0)
    files = {f"top/{name}": (tmp_path / "m").read_bytes(), "top/ww": (tmp_path / "é").read_bytes()}
    (tmp_path / "é").unlink()
    others = {"top/config.json": "{}", "top/._net.onnx": "\0", "README.md": CSV, ".DS_Store": ""}
    # As macOS does it: a name in UTF-8, without the flag that says so.
    packed = zipped(files | others).replace(b"top/ww", "top/é".encode())
    source = read(tmp_path, packed)
    assert source.kind == "onnx"
    assert source.graph.ir.graph.initializers["w"].const_value.numpy().tolist() == [0, 1, 2, 3]


REFUSED = {
    "empty": b" \n",
    "binary data": bytes(range(256)),
    "no header": b"Dear reader,\nthis is a letter.",
    "not a cost graph": b'{"hidden_size": 384}',
    "line 1 column 1.*at '// exported": b"// exported today\n" + JSON.encode(),
    "nested deeper": b"[" * 100_000,
    "not valid Unicode.*cut short": CSV.encode("utf-16")[:-1],
    "mixes encodings": CSV.encode("utf-8-sig") + "è,0,2,8".encode("cp1252"),
    "cut short": gzipped(CSV.encode())[:-9],
    "damaged": zipped({"a.csv": CSV})[:-9],
    "nested more": gzipped(gzipped(gzipped(gzipped(CSV.encode())))),
    "zip is empty": zipped({}),
    "outside the archive": zipped({"../a.csv": CSV}),
    "points outside": zipped({"/a.csv": CSV}),
    "can't be unpacked": zipped({"a.onnx": "\x08\x09", "a.onnx/b": CSV}),
    "2 files .*'a/m.onnx' and 'b/m.onnx'": zipped({"a/m.onnx": "", "b/m.onnx": ""}),
    "a plan, not a graph": b'{"version": 1, "arena_bytes": 8, "buffers": []}',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_other_files_are_named_for_what_they_are(tmp_path, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, REFUSED[cause])


def test_a_wrong_path_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        read_source(tmp_path / "absent", tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="not a regular file"):
        read_source(tmp_path / "pipe", tmp_path)


def test_a_folder_is_refused_with_what_is_in_it(tmp_path):
    steps = {
        "notes": (b"", "Name the graph's own file"),
        "model.safetensors": (b'\x08\0\0\0\0\0\0\0{"w":{}}', "optimum-cli export onnx"),
        "saved_model.pb": (b"", "--saved-model"),
        "net.onnx": (b"", r"it has .*net\.onnx"),
    }
    for name, (content, said) in steps.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(BadInput, match=said):
            read_source(tmp_path, tmp_path)
