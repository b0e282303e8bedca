"""The newest formats that the installed onnxruntime loads."""

import re
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from lowtide.runtime.ort.failures import Unsupported
from lowtide.runtime.ort.session import Session

SURE_OPSET = 21
SURE_IR_VERSION = 10
"""Every onnxruntime that lowtide supports loads these, so older models cost no question."""

_LIMIT = re.compile(r"(?:max supported IR version:|is till opset) (\d+)")
_LOAD_SECONDS = 60.0


def loadable_opset(opset: int) -> int:
    return opset if opset <= SURE_OPSET else _limit(opset, SURE_IR_VERSION) or opset


def loadable_ir_version(version: int) -> int:
    return version if version <= SURE_IR_VERSION else _limit(SURE_OPSET, version) or version


@cache
def _limit(opset: int, ir_version: int) -> int | None:
    """onnxruntime states its limits only when it refuses a model."""
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
        "probe (float[1] x) => (float[1] y) { y = Neg(x) }"
    )
    with TemporaryDirectory(prefix="lowtide-") as folder:
        onnx.save(model, path := Path(folder, "probe.onnx"))
        try:
            Session(path, {}, threads=1, timeout_seconds=_LOAD_SECONDS).close()
        except Unsupported as refusal:
            return int(found[1]) if (found := _LIMIT.search(str(refusal))) else None
    return None
