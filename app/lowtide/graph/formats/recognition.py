"""What a file is, judged by its first bytes."""

import re
from pathlib import Path

from lowtide.contract.errors import BadInput
from lowtide.contract.passes import Kind
from lowtide.graph.formats.text import encoding_of

HEAD_BYTES = 4096
SEND = "Send an ONNX model, a cost graph (JSON) or a buffer list (CSV)."
PYTORCH = "a PyTorch checkpoint, not a graph. Export the model to ONNX with torch.onnx.export."
NUMPY = f"NumPy data, not a graph. Give sample inputs with --inputs. {SEND}"
_REPACK = "Unpack it, or pack it again as zip or gzip."

_LOOK_ALIKES = (
    (rb"\x80[\x02-\x05](\x8a\x0a|\x95|c|\}|\])", f"a Python pickle or {PYTORCH}"),
    (
        rb'.{4}\0{4}\{\s*"',
        "a safetensors file, which has weights but no graph. Load the model and export it "
        "to ONNX with torch.onnx.export or `optimum-cli export onnx`.",
    ),
    (rb".{4}TFL3", "a TFLite model. Convert it to ONNX with tf2onnx's --tflite option."),
    (rb".{4}ORTM", "in onnxruntime's .ort format. Send the .onnx file that it was made from."),
    (rb"GGUF", "a GGUF model. Export the original model to ONNX."),
    (rb"\x89HDF\r\n", "an HDF5 file, such as a Keras model. Convert it to ONNX with tf2onnx."),
    (rb"\x93NUMPY", NUMPY),
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the model itself. Run `git lfs pull` and send the real file.",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--)",
        "an HTML or XML page, probably from a download that failed. "
        "Download the raw file again, and check the address and your access.",
    ),
    (rb"\xd0\xcf\x11\xe0", "an Excel or other Office document. Save a buffer list as CSV."),
    (rb"%PDF-", f"a PDF document. {SEND}"),
    (rb".{257}ustar[\0 ]", f"a tar archive. {_REPACK}"),
    (rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!", f"an unsupported archive. {_REPACK}"),
)

# Nearly every writer puts fields in order, so a model starts with ir_version (field 1, a small
# number) and goes on with the tag of another of ModelProto's fields.
_ONNX_TAG = rb"[\x08\x12\x1a\x22\x28\x32\x3a\x42\x72]"
_ONNX = re.compile(rb"\x08[\x01-\x7f](%b|\Z)" % _ONNX_TAG)
_COST_GRAPH = re.compile(r'\A[{\[]|"(nodes|values)"\s*:')
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1f]")
_MOST_CONTROL_SHARE = 0.02


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def starts_as_onnx(head: bytes) -> bool:
    return _ONNX.match(head) is not None


def kind_of(head: bytes) -> Kind:
    """The kind of graph in a file that starts so. Anything else is refused by name."""
    if starts_as_onnx(head):
        return "onnx"
    for signature, description in _LOOK_ALIKES:
        if re.match(signature, head, re.DOTALL):
            raise BadInput(f"The file is {description}")
    text = head.decode(encoding_of(head), errors="replace").lstrip("\ufeff").lstrip()
    if not text and len(head) < HEAD_BYTES:
        raise BadInput(f"The file is empty. {SEND}")
    if len(_CONTROL_CHARACTER.findall(text)) <= len(text) * _MOST_CONTROL_SHARE:
        return "cost_graph" if _COST_GRAPH.search(text) else "buffers"
    if re.match(_ONNX_TAG, head):
        return "onnx"
    raise BadInput(f"The file is binary data, but not an ONNX model. {SEND}")
