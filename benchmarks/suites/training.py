"""A training step under `lowtide.torch`, beside PyTorch's own ways to save memory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from benchmarks.probes.records import CHECKPOINT, CHUNKED, EAGER, INDUCTOR, LOWTIDE, Step
from benchmarks.processes import in_fresh_process
from benchmarks.suite import MIB, Column, Folders, Suite, mib, times

_MOST_GRADIENT_ERROR = 1e-4
_MOST_PREDICTION_ERROR = 0.05
_MOST_ADDED_SECONDS = 30
_PEERS = {"eager": EAGER, "inductor": INDUCTOR}
"""What runs on each compiler without lowtide."""


@dataclass(frozen=True)
class Target:
    budget_mib: int
    most_time_ratio: float = math.inf
    """Over the step's time on the same compiler without lowtide."""


_TARGETS = {
    "qwen": {"eager": Target(130, 1.2), "inductor": Target(150, 1.15)},
    "gpt2": {"eager": Target(115, 1.1), "inductor": Target(150)},
    "vit": {"eager": Target(100), "inductor": Target(100, 1.1)},
    "half_resnet": {"eager": Target(160), "inductor": Target(160)},
}


@dataclass(frozen=True)
class Row:
    targets: Mapping[str, Target]
    steps: Mapping[str, Step]

    def contests(self) -> Iterator[tuple[Target, Step, Step]]:
        """On each compiler: the target, the step with lowtide, and that without."""
        for compiler, target in self.targets.items():
            yield target, self.steps[LOWTIDE[compiler]], self.steps[_PEERS[compiler]]

    @property
    def prediction_error(self) -> float:
        return max(abs(s.predicted_bytes / s.peak_bytes - 1) for _, s, _ in self.contests())

    @property
    def added_seconds(self) -> float:
        return max(ours.first_seconds - peer.first_seconds for _, ours, peer in self.contests())

    @property
    def fits(self) -> bool:
        return all(s.peak_bytes <= target.budget_mib * MIB for target, s, _ in self.contests())

    @property
    def is_fast(self) -> bool:
        return all(
            ours.time_ratio <= target.most_time_ratio * peer.time_ratio
            for target, ours, peer in self.contests()
        )

    @property
    def is_exact(self) -> bool:
        return all(s.gradient_error <= _MOST_GRADIENT_ERROR for _, s, _ in self.contests())


def _measure(name: str, folders: Folders) -> Iterator[Row]:
    from benchmarks.probes.training import steps

    budgets = {compiler: f"{target.budget_mib}MiB" for compiler, target in _TARGETS[name].items()}
    yield Row(_TARGETS[name], in_fresh_process(steps, name, "small", budgets, folders.scratch))


def _cell(method: str, row: Row) -> str:
    if (step := row.steps.get(method)) is None:
        return ""
    flaw = "" if step.gradient_error <= _MOST_GRADIENT_ERROR else ", other gradients"
    return f"{step.peak_bytes / MIB:,.0f}, {times(step.time_ratio)}{flaw}"


TRAINING = Suite[Row](
    name="training",
    summary="PyTorch training steps, beside Inductor, checkpointing and a loss chunked by hand",
    minutes=20,
    case_title="model",
    columns=(
        Column(EAGER, lambda row: mib(row.steps[EAGER].peak_bytes)),
        *(Column(m, partial(_cell, m)) for m in (INDUCTOR, CHECKPOINT, CHUNKED, *LOWTIDE.values())),
        Column("prediction is off by", lambda row: f"{row.prediction_error:.1%}"),
        Column("added to the first step, s", lambda row: f"{row.added_seconds:.0f}"),
    ),
    cases={name: partial(_measure, name) for name in _TARGETS},
    libraries=("torch", "transformers"),
    targets={
        "gradients": lambda row: row.is_exact,
        "memory": lambda row: row.fits,
        "time": lambda row: row.is_fast,
        "prediction": lambda row: row.prediction_error <= _MOST_PREDICTION_ERROR,
        "first step": lambda row: row.added_seconds <= _MOST_ADDED_SECONDS,
    },
)
