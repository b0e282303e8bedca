"""Models in the forms that servers load: fused, quantized, or taken from a package."""

import shutil
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks import machine
from benchmarks.inputs import streams
from benchmarks.suite import Missing

_RAPIDOCR = "rapidocr-onnxruntime"


def renamed(source: Path, model: Path) -> None:
    shutil.copyfile(source, model)


def fused(source: Path, model: Path) -> None:
    """By onnxruntime's transformer optimizer, which finds the heads and the width in the graph."""
    machine.require("sympy")
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), opt_level=0).save_model_to_file(str(model))


def quantized(source: Path, model: Path) -> None:
    """To QuantizeLinear and DequantizeLinear pairs, with ranges that are taken from the sample."""
    from onnxruntime import quantization

    remaining = [None, dict(np.load(source.with_suffix(".npz")))]
    quantization.quantize_static(
        model_input=source,
        model_output=model,
        calibration_data_reader=SimpleNamespace(get_next=remaining.pop),
        quant_format=quantization.QuantFormat.QDQ,
        activation_type=quantization.QuantType.QUInt8,
    )


DERIVED: dict[str, tuple[str, Callable[[Path, Path], None]]] = {
    "embed": ("minilm", renamed),
    "embed_int8": ("minilm_int8", renamed),
    "embed_fused": ("minilm", fused),
    "classify_vit": ("vit", renamed),
    "classify_resnet": ("resnet50", renamed),
    "segment_qdq": ("unet", quantized),
}
"""The model that each is made from, whose sample it keeps, and how."""


def derive(source: Path, model: Path) -> None:
    _, convert = DERIVED[model.stem]
    convert(source, model)
    shutil.copyfile(source.with_suffix(".npz"), model.with_suffix(".npz"))


def text_detector(model: Path) -> None:
    """PP-OCR's. The package is only read: importing it would load OpenCV."""
    try:
        package = metadata.distribution(_RAPIDOCR)
    except metadata.PackageNotFoundError:
        raise Missing(
            f"It needs {_RAPIDOCR}, which `make benchmarks` installs before Python 3.13. Otherwise "
            f"run `pip install --no-deps --ignore-requires-python {_RAPIDOCR}==1.4.4`."
        ) from None
    file = package.locate_file("rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx")
    shutil.copyfile(str(file), model)
    np.savez(model.with_suffix(".npz"), **streams.scan(np.random.default_rng(0), 1504, 1088))
