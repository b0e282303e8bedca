"""The whole process of a server, with lowtide's result and with what a user could have for free."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.inputs import onnx_model, streams
from benchmarks.probes.records import Deployment, Index, Service
from benchmarks.processes import Job, in_fresh_process, optimize
from benchmarks.suite import MIB, Column, Folders, Missing, Suite, code, times

_ALLOWED_ERROR = 1e-4
_NOISE = 0.05
"""Of a latency, and between two meters of memory. A free alternative must be beaten by more."""


@dataclass(frozen=True)
class Subject:
    model: str
    stream: streams.Stream
    times_less: float
    """The target."""
    overhead: float = 0.1
    flags: str = ""
    slices: Mapping[str, Index] = field(default_factory=dict)
    """What the flags keep of an output."""
    has_batches: bool = False
    """Of independent examples."""

    @property
    def words(self) -> list[str]:
        overhead = f"{self.overhead:.0%}"
        return ["--memory", "process", "--max-overhead", overhead, *shlex.split(self.flags)]

    @property
    def has_ceiling(self) -> bool:
        """With ranges, the figure that the job reports must hold for the whole stream."""
        return ".." in self.flags


_embedding = partial(Subject, stream=streams.texts, has_batches=True)
_chat = partial(
    Subject,
    stream=streams.conversations,
    flags="--slice 'logits[:, -1:]'",
    slices={"logits": np.s_[:, -1:]},
)

SUBJECTS = {
    "embed": _embedding("embed", times_less=15),
    "embed_ceiling": _embedding(
        "embed",
        times_less=10,
        flags="--dim batch_size=1..32 --dim sequence_length=1..512 --budget 96MiB",
    ),
    "embed_fused": _embedding("embed_fused", times_less=8),
    "embed_int8": _embedding("embed_int8", times_less=5),
    "classify_vit": Subject("classify_vit", streams.photos, times_less=9),
    "classify_resnet": Subject("classify_resnet", streams.photos, times_less=1.5),
    "classify_resnet_slow": Subject("classify_resnet", streams.photos, times_less=10, overhead=0.5),
    "speak": Subject("speak", streams.utterances, times_less=2.5),
    "chat": _chat("chat", times_less=5),
    "chat_int4": _chat("chat_int4", times_less=4),
    "ocr": Subject("ocr", streams.scans, times_less=4, overhead=0.5),
    "segment_qdq": Subject("segment_qdq", streams.photos, times_less=3, overhead=0.75),
}


@dataclass(frozen=True)
class Contender:
    deployment: Deployment
    private_bytes: int
    service: Service


@dataclass(frozen=True)
class Contest:
    subject: Subject
    original: Contender
    free: Contender
    lowtide: Contender
    reported_bytes: int
    seconds: float

    @property
    def times_less(self) -> float:
        return self.original.private_bytes / max(self.lowtide.private_bytes, 1)

    @property
    def is_within_overhead(self) -> bool:
        service = self.lowtide.service
        slowest = max(service.latency_ratio, service.small_latency_ratio)
        return slowest <= 1 + self.subject.overhead + _NOISE

    @property
    def is_within_ceiling(self) -> bool:
        is_within = self.lowtide.private_bytes <= (1 + _NOISE) * self.reported_bytes
        return is_within or not self.subject.has_ceiling

    @property
    def beats_free(self) -> bool:
        return (1 + _NOISE) * self.lowtide.private_bytes < self.free.private_bytes

    @property
    def target(self) -> str:
        ceiling = f", and the {_whole_mib(self.reported_bytes)} MiB reported"
        own = f"{self.subject.times_less:g}x at {self.subject.overhead:.0%}"
        return own + ceiling * self.subject.has_ceiling


def run_job(model: Path, flags: Sequence[str], folder: Path) -> Job:
    return optimize(model, [*flags, "--no-cache"], folder)


def measure(subject: Subject, folders: Folders) -> Iterator[Contest]:
    if not psutil.LINUX:
        raise Missing("Private memory is measured only on Linux.")
    model = onnx_model(folders, subject.model)
    with TemporaryDirectory(dir=folders.scratch) as folder:  # A row's files can take 2 GB.
        yield _contest(subject, model, Path(folder))


def _contest(subject: Subject, model: Path, folder: Path) -> Contest:
    from benchmarks.probes import serving

    job, requests = run_job(model, subject.words, folder), _requests(subject, model, folder)
    if not (measured := job.result.measured):
        raise RuntimeError(f"{subject.model} was not run. {' '.join(job.result.warnings)}")
    in_fresh_process(serving.save_with_external_data, model, mapped := folder / "mapped.onnx")
    peak_bytes = partial(serving.private_peak_bytes, requests=requests)
    free_peaks = {each: peak_bytes(each) for each in _free_alternatives(subject, model, mapped)}
    free = min(free_peaks, key=free_peaks.__getitem__)
    original, own = Deployment(model), Deployment(job.folder / "model.onnx")
    # Loading's peak varies between processes. Of two, lowtide gets the worse, a rival the better.
    peaks = {
        original: min(peak_bytes(original), peak_bytes(original)),
        free: min(free_peaks[free], peak_bytes(free)),
        own: max(peak_bytes(own), peak_bytes(own)),
    }
    services = in_fresh_process(serving.services, [*peaks], requests, subject.slices)
    contenders = map(Contender, peaks, peaks.values(), services)
    return Contest(subject, *contenders, measured.after.private_bytes or 0, job.seconds)


def _requests(subject: Subject, model: Path, folder: Path) -> list[Path]:
    """In files, so that a server holds one at a time."""
    sample, files = dict(np.load(model.with_suffix(".npz"))), []
    for number, feeds in enumerate(subject.stream(np.random.default_rng(1), sample)):
        files.append(folder / f"request-{number}.npz")
        np.savez(files[-1], **{name: feeds[name] for name in feeds.keys() & sample.keys()})
    return files


def _free_alternatives(subject: Subject, model: Path, mapped: Path) -> list[Deployment]:
    ways = [
        Deployment(file, external_data=file == mapped, memory_pattern=has_pattern)
        for file in (model, mapped)
        for has_pattern in (True, False)
    ]
    looped = [replace(each, batch_loop=True) for each in ways if subject.has_batches]
    return [*ways[1:], *looped]


def _whole_mib(size_bytes: int) -> str:
    return f"{size_bytes / MIB:,.0f}"


def _free_cell(row: Contest) -> str:
    return f"{row.free.deployment.changes}; {times(row.free.service.latency_ratio)}"


SERVED = Suite[Contest](
    name="served",
    summary="a server's whole process over mixed requests, beside the free alternatives",
    minutes=28,
    case_title="model",
    columns=(
        Column("options", lambda row: code(row.subject.flags), is_text=True),
        Column("original, MiB", lambda row: _whole_mib(row.original.private_bytes)),
        Column("best free, MiB", lambda row: _whole_mib(row.free.private_bytes)),
        Column("which, and its latency", _free_cell, is_text=True),
        Column("lowtide, MiB", lambda row: _whole_mib(row.lowtide.private_bytes)),
        Column("less", lambda row: times(row.times_less, 1)),
        Column("latency", lambda row: times(row.lowtide.service.latency_ratio)),
        Column("smallest requests", lambda row: times(row.lowtide.service.small_latency_ratio)),
        Column("job, s", lambda row: f"{row.seconds:.0f}"),
        Column("target", lambda row: row.target, is_text=True),
    ),
    cases={name: partial(measure, subject) for name, subject in SUBJECTS.items()},
    libraries=("onnxruntime",),
    targets={
        "its target": lambda row: row.times_less >= row.subject.times_less,
        "its ceiling": lambda row: row.is_within_ceiling,
        "its overhead": lambda row: row.is_within_overhead,
        "the answers": lambda row: row.lowtide.service.error <= _ALLOWED_ERROR,
        "the free alternative": lambda row: row.beats_free,
    },
)
