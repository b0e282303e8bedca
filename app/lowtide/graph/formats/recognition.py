"""What a file is, and what to do about those that get sent in place of a graph or a sample.

All are told by their first bytes or the names in their zip. None is parsed or unpickled.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath

from lowtide.contract.errors import BadInput
from lowtide.contract.passes import Kind
from lowtide.graph.formats.header import best_header
from lowtide.graph.formats.text import HEAD_BYTES, text_of

SEND = "Send an ONNX model, a cost graph (JSON) or a buffer list (CSV)."

# Nearly every writer puts fields in order, so a model starts with ir_version (field 1, a small
# number) and goes on with the tag of another of ModelProto's fields.
_ONNX_TAG = rb"[\x08\x12\x1a\x22\x28\x32\x3a\x42\x72]"
_ONNX = re.compile(rb"\x08[\x01-\x7f](%b|\Z)" % _ONNX_TAG)
_COST_GRAPH_KEY = re.compile(r'"(nodes|values)"\s*:')
_JSON = re.compile(r'\A[{\[]|\{\s*["\'\u201c]\w+["\'\u201d]\s*:')
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1f]")
_MOST_CONTROL_SHARE = 0.02


@dataclass(frozen=True)
class LookAlike:
    what: str
    fix: str
    """How to get a graph or, after a failed download, the file that was meant."""
    is_failed_download: bool = False

    def refusal(self, subject: str = "The file") -> BadInput:
        return BadInput(f"{subject} is {self.what}. {self.fix}")


def _tf2onnx(source: str) -> str:
    return f"Convert it to ONNX: python -m tf2onnx.convert {source} --output model.onnx"


_EXPORT = 'torch.onnx.export(model, (example_input,), "model.onnx")'
_OPTIMUM = "optimum-cli export onnx --model NAME_OR_FOLDER onnx_folder"
_LOAD = f"Load the weights into their model and export that to ONNX: {_EXPORT}"
_HUB = f"Export the Hugging Face model to ONNX: {_OPTIMUM}"
_AGAIN = "Download the raw file again, and check the address and your access."
_AS_CSV = "Save the buffer list as CSV, with the columns id, lower, upper and size."

SAVED_MODEL = LookAlike("a TensorFlow SavedModel", _tf2onnx("--saved-model FOLDER"))
_PYTORCH = LookAlike("a PyTorch checkpoint", _LOAD)
_NUMPY = LookAlike("NumPy data, not a graph", f"Give it as sample inputs, beside a model. {SEND}")
_KERAS_FIX = 'Export it to ONNX: keras.models.load_model(PATH).export("model.onnx", format="onnx")'
_PT2 = LookAlike(
    "a PyTorch exported program (.pt2)",
    'Export it to ONNX: torch.onnx.export(torch.export.load("model.pt2"), f="model.onnx")',
)

_BY_MEMBER = {
    "constants.pkl": LookAlike(
        "a PyTorch TorchScript module",
        'Export it to ONNX: torch.onnx.export(torch.jit.load("model.pt"), (example_input,), '
        '"model.onnx", dynamo=False)',
    ),
    "archive_format": _PT2,
    "serialized_exported_program.json": _PT2,
    "data.pkl": _PYTORCH,
    "saved_model.pb": SAVED_MODEL,
    "model.weights.h5": LookAlike("a Keras model", _KERAS_FIX),
    "workbook.xml": LookAlike("an Excel workbook (.xlsx)", _AS_CSV),
    "[Content_Types].xml": LookAlike("an Excel or other Office document", _AS_CSV),
    "content.xml": LookAlike("an OpenDocument file", _AS_CSV),
    "Document.iwa": LookAlike("an Apple Numbers or other iWork document", _AS_CSV),
}

_LENGTH = rb"[\x80-\xff]{0,4}[\0-\x7f]"
_BY_BYTES = {
    rb'.{4}\0{4}\{\s*"': LookAlike(
        "a safetensors file of weights",
        f"{_LOAD}, or for a Hugging Face model: {_OPTIMUM}",
    ),
    rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9c": _PYTORCH,
    rb"\x80[\x02-\x05]": LookAlike("a Python pickle, such as a PyTorch checkpoint", _LOAD),
    rb"..\0\0TFL3": LookAlike("a TFLite model", _tf2onnx("--tflite model.tflite")),
    rb"..\0\0ORTM": LookAlike(
        "a model in onnxruntime's .ort format",
        "It can't be converted back, so send the .onnx file that it was made from.",
    ),
    rb"..\0\0ET\d\d": LookAlike(
        "a PyTorch ExecuTorch program", f"Export the original model to ONNX: {_EXPORT}"
    ),
    rb"GGUF.?\0": LookAlike("a GGUF file of weights", _HUB),
    rb"\x89HDF\r\n": LookAlike("an HDF5 file, such as a Keras model", _KERAS_FIX),
    # Protobuf, as ONNX is: schema version 1 and a graph, or a first node's name and operator.
    rb"\x08\x01\x12[\x80-\xff]%b[\n\x12]" % _LENGTH: SAVED_MODEL,
    rb"\n%b\n%b[!-~]+\x12.(Placeholder|Const|NoOp|Var[a-zA-Z2]+)[\n\x12\x1a\x22\x2a]"
    % (_LENGTH, _LENGTH): LookAlike(
        "a TensorFlow GraphDef", _tf2onnx("--graphdef model.pb --inputs IN:0 --outputs OUT:0")
    ),
    rb"\x93NUMPY": _NUMPY,
    rb"\xd0\xcf\x11\xe0": _BY_MEMBER["[Content_Types].xml"],
    rb"%PDF-": LookAlike("a PDF document", SEND),
    rb".{257}ustar(\x0000|  \0)": LookAlike(
        "a tar archive", "Unpack it with `tar -xf`, and send the graph in it, or a zip."
    ),
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": LookAlike(
        "an unsupported archive", "Unpack it, or pack it again as zip or gzip."
    ),
}

_NO_COST_GRAPH = r'\{(?!.*"(version|inputs|outputs|values|nodes)"\s*:).*?'
_BY_TEXT = {
    r"version https://(git-lfs|hawser)": LookAlike(
        "a Git LFS pointer, not the file itself",
        "Run `git lfs install` and `git lfs pull` in its repository, and send the real file.",
        is_failed_download=True,
    ),
    r"(<\?xml[^>]*>\s*)?<net\s": LookAlike(
        "an OpenVINO model", f"Export the original model to ONNX, as with {_EXPORT}"
    ),
    r"<\s*ir_version\s*:|ir_version\s*:|\{\s*\"ir_?version\"": LookAlike(
        "an ONNX model as text",
        'Save it in binary: onnx.save(onnx.load(PATH), "model.onnx"), where PATH ends in '
        ".onnxtxt, .textproto or .json",
    ),
    r"<(!doctype|html|head|body|title|meta|script|div|h1|error|\?xml|!--)[\s>]": LookAlike(
        "an HTML or XML page, probably from a download that failed", _AGAIN, is_failed_download=True
    ),
    rf'{_NO_COST_GRAPH}"(error|errors|message|detail)"\s*:'
    r"|[^,;\t|\n]{0,40}(not found|unauthorized|forbidden|access denied|invalid username)[^\n]*\s*\Z"
    r"|access to \w+ \S+ is restricted": LookAlike(
        "a server's error reply, from a download that failed", _AGAIN, is_failed_download=True
    ),
    rf'{_NO_COST_GRAPH}"(architectures|model_type)"\s*:': LookAlike(
        "a model's config.json, not a cost graph", _HUB
    ),
}


def starts_as_onnx(head: bytes) -> bool:
    return _ONNX.match(head) is not None and not binary_look_alike(head)


def starts_as_text_graph(head: bytes) -> bool:
    text = text_of(head)
    return _COST_GRAPH_KEY.search(text) is not None or _has_header(text)


def kind_of(head: bytes) -> Kind:
    """The kind of graph in a file that starts so. Anything else is refused by name."""
    if found := binary_look_alike(head):
        raise found.refusal()
    if starts_as_onnx(head):
        return "onnx"
    text = text_of(head)
    if _has_header(text):  # Under a title that may look like anything.
        return "buffers"
    if found := _text_look_alike(head):
        raise found.refusal()
    if not text and len(head) < HEAD_BYTES:
        raise BadInput(f"The file is empty. {SEND}")
    if len(_CONTROL_CHARACTER.findall(text)) <= len(text) * _MOST_CONTROL_SHARE:
        return "cost_graph" if _JSON.search(text) or _COST_GRAPH_KEY.search(text) else "buffers"
    if re.match(_ONNX_TAG, head):
        return "onnx"
    raise BadInput(f"The file is binary data, but not an ONNX model. {SEND}")


def _has_header(text: str) -> bool:
    """Markup or JSON may quote the columns' names, and most files are not worth parsing."""
    if re.match(r'<(!doctype|html|\?xml)|\{\s*"', text, re.IGNORECASE):
        return False
    if not re.search("size|bytes", text, re.IGNORECASE):
        return False
    return (header := best_header(text)) is not None and not header.missing


def binary_look_alike(head: bytes) -> LookAlike | None:
    return next((it for mark, it in _BY_BYTES.items() if re.match(mark, head, re.DOTALL)), None)


def _text_look_alike(head: bytes) -> LookAlike | None:
    text, flags = text_of(head), re.DOTALL | re.IGNORECASE
    return next((it for mark, it in _BY_TEXT.items() if re.match(mark, text, flags)), None)


def zip_look_alike(names: Collection[PurePosixPath]) -> LookAlike | None:
    if names and all(name.suffix == ".npy" for name in names):
        return _NUMPY
    last_parts = {name.name for name in names}
    return next((it for member, it in _BY_MEMBER.items() if member in last_parts), None)


def refuse_failed_download(head: bytes, subject: str) -> None:
    """For a file that may hold any bytes, so that nothing else would give a stand-in away."""
    if b"\0" not in head and (found := _text_look_alike(head)) and found.is_failed_download:
        raise found.refusal(subject)
