"""What `lowtide optimize` measures of each ONNX model, before and after."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.inputs import onnx_model
from benchmarks.processes import Job, optimized
from benchmarks.suite import Column, Folders, Suite, code, mib, times
from lowtide.contract.results import Measurement


@dataclass(frozen=True)
class Subject:
    model: str
    about: str
    flags: str = ""

    def job(self, folders: Folders) -> Job:
        return optimized(onnx_model(folders, self.model), self.flags, folders.scratch)


SUBJECTS = {
    "minilm": Subject("minilm", "all-MiniLM-L6-v2, 8 x 512 tokens", "--freeze-shapes"),
    "minilm_dynamic": Subject("minilm", "all-MiniLM-L6-v2, 8 x 512 tokens, for any size"),
    "minilm_portable": Subject("minilm", "the same", "--portable"),
} | {
    subject.model: subject
    for subject in (
        Subject("whisper", "Whisper encoder, 4 layers"),
        Subject("unet", "U-Net, 512 x 512", "--max-overhead 75%"),
        Subject("piper", "speech synthesis, 200 phonemes", "--max-overhead 25%"),
        Subject("decoder", "Llama, 2,048 tokens"),
        Subject("decoder_dynamic", "GPT-2, 2 x 1,280 tokens, for any size"),
        Subject("cnn_batch", "ResNet, 32 images"),
        Subject("cnn_batch_mobile", "MobileNetV2, 24 images"),
        Subject("vit_large_image", "ViT, 768 x 768"),
        Subject("upscaler", "4x by pixel shuffle", "--max-overhead 50%"),
        Subject("upscaler_dilated", "2x, dilated blocks, 357 x 501", "--max-overhead 50%"),
        Subject("upscaler_resize", "4x by resizing", "--max-overhead 50%"),
        Subject("waveform", "wav2vec 2.0, 20 s of audio", "--max-overhead 25%"),
        Subject("distilgpt2", "GPT-2 with its vocabulary head, 1,024 tokens"),
        Subject("minilm_int8", "minilm, dynamically quantized"),
        Subject("mobilenet", "MobileNetV2, one image"),
    )
}


@dataclass(frozen=True)
class Gain:
    subject: Subject
    before: Measurement
    after: Measurement
    seconds: float

    @property
    def memory_ratio(self) -> float:
        return self.before.activation_bytes / max(self.after.activation_bytes, 1)

    @property
    def latency_ratio(self) -> float:
        return self.after.latency_seconds / self.before.latency_seconds


def _measure(subject: Subject, folders: Folders) -> Iterator[Gain]:
    result = (job := subject.job(folders)).result
    if result.measured is None:
        raise RuntimeError(f"{subject.model} was not run. {' '.join(result.warnings)}")
    yield Gain(subject, result.measured.before, result.measured.after, job.seconds)


MODELS = Suite[Gain](
    name="models",
    summary="ONNX models before and after `lowtide optimize`",
    minutes=8,
    case_title="model",
    columns=(
        Column("what it is", lambda row: row.subject.about, is_text=True),
        Column("options", lambda row: code(row.subject.flags), is_text=True),
        Column("before, MiB", lambda row: mib(row.before.activation_bytes)),
        Column("after, MiB", lambda row: mib(row.after.activation_bytes)),
        Column("less", lambda row: times(row.memory_ratio, 1)),
        Column("latency", lambda row: times(row.latency_ratio)),
        Column("job, s", lambda row: f"{row.seconds:.0f}"),
    ),
    cases={name: partial(_measure, subject) for name, subject in SUBJECTS.items()},
    libraries=("onnxruntime",),
)
