"""lowtide beside what else shrinks a model in onnxruntime, on one thread and on two."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from benchmarks.inputs import onnx_model
from benchmarks.probes.records import Cost
from benchmarks.suite import Column, Folders, Suite, mib, times
from benchmarks.suites.models import SUBJECTS

_VARIANTS = (
    "original",
    "`enable_mem_pattern=False`",
    "transformer-optimizer",
    "onnxslim",
    "lowtide",
)


@dataclass(frozen=True)
class Comparison:
    threads: int
    costs: Mapping[str, Cost]
    """A peer that failed on the model has none."""


def _measure(name: str, folders: Folders) -> Iterator[Comparison]:
    from benchmarks.probes import sessions

    model = onnx_model(folders, name)
    variants = (
        sessions.Variant(model),
        sessions.Variant(model, memory_pattern=False),
        sessions.rewritten(sessions.with_transformer_optimizer, model, folders.scratch),
        sessions.rewritten(sessions.with_onnxslim, model, folders.scratch),
        sessions.Variant(SUBJECTS[name].job(folders).folder / "model.onnx"),
    )
    working = {label: each for label, each in zip(_VARIANTS, variants, strict=True) if each}
    for threads in (1, 2):
        costs = sessions.costs([*working.values()], model.with_suffix(".npz"), threads)
        yield Comparison(threads, dict(zip(working, costs, strict=True)))


def _cell(variant: str, row: Comparison) -> str:
    cost = row.costs.get(variant)
    return f"{mib(cost.activation_bytes)}, {times(cost.latency_ratio)}" if cost else "failed"


PEERS = Suite[Comparison](
    name="peers",
    summary="three of those models, beside other tools",
    minutes=4,
    case_title="model",
    columns=(
        Column("threads", lambda row: str(row.threads)),
        *(Column(variant, partial(_cell, variant)) for variant in _VARIANTS),
    ),
    cases={name: partial(_measure, name) for name in ("minilm", "whisper", "unet")},
    libraries=("onnxruntime", "onnxslim"),
)
