import gzip
import io
import pickle
import tarfile
from pathlib import Path
from tempfile import NamedTemporaryFile

import onnx
import pytest

from lowtide.contract.errors import BadInput
from lowtide.graph.onnx.sample_files import read_arrays
from lowtide.graph.source import read_source
from tests.fuzz.seeds import model, with_external_data
from tests.graph.test_source import read, zipped

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4096\n"
PAGE = b"\n<!DOCTYPE html><title>404</title>"
SAFETENSORS = b'\x80\x02\0\0\0\0\0\0{"w":{}}'  # Its length happens to start as a pickle does.
NEGATE = "g (float[2] x) => (float[2] y) { y = Neg(x) }"


def tarred():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return packed.getvalue()


def with_members(*names):
    return zipped(dict.fromkeys(names, ""))


NAMED = {
    "PyTorch checkpoint.*torch.onnx.export": with_members("m/data.pkl", "m/data/0", "m/version"),
    "a PyTorch checkpoint. Load": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),
    "TorchScript.*torch.jit.load": with_members("m/data.pkl", "m/constants.pkl"),
    "pt2.*torch.export.load": with_members("m/archive_format", "m/models/model.json"),
    "Python pickle": pickle.dumps({"weight": 1}),
    "safetensors.*optimum-cli": SAFETENSORS,
    "no graph. Its 'w' is a safetensors": zipped({"config.json": "{}", "w": SAFETENSORS}),
    "config.json.*optimum-cli": b'{\n  "architectures": ["BertModel"]\n}',
    "TFLite.*--tflite": b"\x1c\0\0\0TFL3\0\0",
    "GGUF": b"GGUF\3\0\0\0",
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "a Keras model. Export": with_members("config.json", "model.weights.h5"),
    "SavedModel.*--saved-model": b"\x08\x01\x12\xa5\x91\x02\n\xb6\x01\x12",
    "GraphDef.*--graphdef": b"\n\x32\n\x05input\x12\x0bPlaceholder*\x0b",
    r"\.ort format": b"\x14\0\0\0ORTM\0\0",
    "ONNX model as text": onnx.printer.to_text(model(NEGATE)).encode(),
    "NumPy.*sample inputs": with_members("x.npy"),
    "Excel workbook.*CSV": with_members("[Content_Types].xml", "xl/workbook.xml"),
    "tar archive": tarred(),
    "Git LFS.*git lfs pull": LFS,
    "LFS pointer": LFS.decode().encode("utf-16"),
    "HTML": PAGE,
    "XML page": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "error reply": b'{"error": "Invalid credentials"}',
    "server's error": b"404: Not Found",
}


@pytest.mark.parametrize("said", NAMED)
def test_a_file_is_named_for_what_it_is(tmp_path, said):
    for content in (NAMED[said], gzip.compress(NAMED[said])):
        with pytest.raises(BadInput, match=said):
            read(tmp_path, content)


def test_a_model_is_not_taken_for_what_it_mentions_or_comes_with(tmp_path):
    proto = model(NEGATE)
    proto.producer_name = "ORTModule"
    files = {"m.onnx": proto.SerializeToString(), "data.pkl": "", "w": SAFETENSORS}
    assert read(tmp_path, zipped(files)).kind == "onnx"


def test_a_huge_file_is_refused_without_being_read(tmp_path):
    with NamedTemporaryFile(dir=tmp_path) as sparse:
        sparse.write(SAFETENSORS)
        sparse.truncate(1 << 40)
        with pytest.raises(BadInput, match="safetensors"):
            read_source(Path(sparse.name), tmp_path)


@pytest.mark.parametrize(("content", "said"), [(LFS, "a Git LFS pointer"), (PAGE, "an HTML")])
def test_a_failed_download_does_not_pass_for_weights_or_a_sample(tmp_path, content, said):
    with pytest.raises(BadInput, match=f"external data file w.bin is {said}"):
        read(tmp_path, zipped(with_external_data() | {"top/w.bin": content * 99}))
    (tmp_path / "x.npz").write_bytes(content)
    with pytest.raises(BadInput, match=f"The sample is {said}"):
        read_arrays(tmp_path / "x.npz")
