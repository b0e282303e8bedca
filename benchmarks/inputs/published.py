"""Models from the Hugging Face Hub, and seeded samples for them."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import machine
from benchmarks.inputs.streams import Feeds, utterance
from benchmarks.suite import Missing


@dataclass(frozen=True)
class Published:
    repository: str
    file: str
    sample: Callable[[np.random.Generator], Feeds]


def _sentences(random: np.random.Generator) -> Feeds:
    """Eight of unequal lengths, so that the mask matters."""
    tokens = random.integers(30_522, size=(8, 512))
    lengths = np.arange(64, 513, 64).reshape(8, 1)
    return {
        "input_ids": tokens,
        "attention_mask": np.where(np.arange(512) < lengths, 1, 0),
        "token_type_ids": np.zeros_like(tokens),
    }


def _phonemes(random: np.random.Generator) -> Feeds:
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
    "speak": Published(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "onnx/model.onnx",
        lambda random: utterance(random, 40),
    ),
}


@contextmanager
def downloading(repository: str) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise Missing(
            f"The model at https://huggingface.co/{repository} could not be downloaded "
            f"({type(fault).__name__}). Run this again where that site can be reached."
        ) from None


def fetch(model: Path) -> None:
    machine.require("huggingface-hub")
    import huggingface_hub

    source = MODELS[model.stem]
    with downloading(source.repository):
        downloaded = huggingface_hub.hf_hub_download(source.repository, source.file)
    shutil.copyfile(downloaded, model)
    np.savez(
        model.with_suffix(".npz"), allow_pickle=False, **source.sample(np.random.default_rng(0))
    )
