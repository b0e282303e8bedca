"""Models from the Hugging Face Hub, and seeded samples for them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import machine
from benchmarks.suite import Missing

Sample = dict[str, NDArray[np.generic]]


@dataclass(frozen=True)
class Published:
    repository: str
    file: str
    sample: Callable[[np.random.Generator], Sample]


def _sentences(random: np.random.Generator) -> Sample:
    """Eight of unequal lengths, so that the mask matters."""
    tokens = random.integers(30_522, size=(8, 512))
    lengths = np.arange(64, 513, 64).reshape(8, 1)
    return {
        "input_ids": tokens,
        "attention_mask": np.where(np.arange(512) < lengths, 1, 0),
        "token_type_ids": np.zeros_like(tokens),
    }


def _phonemes(random: np.random.Generator) -> Sample:
    """The scales are of noise, length and the durations' noise. With none, runs agree."""
    phonemes = random.integers(3, 64, size=(1, 200))
    return {
        "input": phonemes,
        "input_lengths": np.array(phonemes.shape[1:]),
        "scales": np.array([0.0, 1.0, 0.0], dtype=np.float32),
    }


MODELS = {
    "minilm": Published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", _sentences),
    "minilm_int8": Published("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", _sentences),
    "piper": Published(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", _phonemes
    ),
}


def fetch(model: Path) -> None:
    machine.require("huggingface-hub")
    import huggingface_hub

    source = MODELS[model.stem]
    try:
        downloaded = huggingface_hub.hf_hub_download(source.repository, source.file)
    except OSError as fault:
        raise Missing(
            f"{source.file} of https://huggingface.co/{source.repository} could not be "
            f"downloaded ({type(fault).__name__}). Run this again where that site can be reached."
        ) from None
    shutil.copyfile(downloaded, model)
    np.savez(
        model.with_suffix(".npz"), allow_pickle=False, **source.sample(np.random.default_rng(0))
    )
