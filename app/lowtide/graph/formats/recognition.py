"""What a file is, judged by its first bytes."""

import re

from lowtide.contract.errors import BadInput
from lowtide.contract.passes import Kind
from lowtide.graph.formats.header import best_header
from lowtide.graph.formats.look_alikes import SEND, binary_look_alike, text_look_alike
from lowtide.graph.formats.text import HEAD_BYTES, text_of

# Nearly every writer puts fields in order, so a model starts with ir_version (field 1, a small
# number) and goes on with the tag of another of ModelProto's fields.
_ONNX_TAG = rb"[\x08\x12\x1a\x22\x28\x32\x3a\x42\x72]"
_ONNX = re.compile(rb"\x08[\x01-\x7f](%b|\Z)" % _ONNX_TAG)
_COST_GRAPH_KEY = re.compile(r'"(nodes|values)"\s*:')
_JSON = re.compile(r'\A[{\[]|\{\s*["\'\u201c]\w+["\'\u201d]\s*:')
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1f]")
_MOST_CONTROL_SHARE = 0.02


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
    if found := text_look_alike(head):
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
