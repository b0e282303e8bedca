"""A training step under `lowtide.torch`, beside PyTorch's own ways to save memory."""

from collections.abc import Iterator, Mapping
from functools import partial

from benchmarks.probes.records import BUDGETS, CHECKPOINT, EAGER, PARTITIONER_SHARES, Step
from benchmarks.processes import in_fresh_process
from benchmarks.suite import Column, Folders, Suite, mib, times

_MOST_GRADIENT_ERROR = 1e-4


Steps = Mapping[str, Step]


def _measure(name: str, _: Folders) -> Iterator[Steps]:
    from benchmarks.probes.training import steps

    yield in_fresh_process(steps, name)


def _cell(method: str, steps: Steps) -> str:
    step = steps[method]
    flaw = "" if step.gradient_error <= _MOST_GRADIENT_ERROR else ", other gradients"
    return f"{step.peak_bytes / steps[EAGER].peak_bytes:.0%}, {times(step.time_ratio)}{flaw}"


def _prediction_error(steps: Steps) -> float:
    return max(
        abs(s.predicted_bytes / s.peak_bytes - 1) for s in steps.values() if s.predicted_bytes
    )


TRAINING = Suite[Steps](
    name="training",
    summary="PyTorch training steps, beside checkpointing and PyTorch's partitioner",
    minutes=5,
    case_title="model",
    columns=(
        Column(EAGER, lambda steps: mib(steps[EAGER].peak_bytes)),
        *(Column(m, partial(_cell, m)) for m in (*BUDGETS, CHECKPOINT, *PARTITIONER_SHARES)),
        Column("lowtide's prediction is off by", lambda steps: f"{_prediction_error(steps):.1%}"),
    ),
    cases={name: partial(_measure, name) for name in ("half_resnet", "small_gpt2")},
    libraries=("torch",),
    targets={
        "gradients": lambda steps: all(
            steps[method].gradient_error <= _MOST_GRADIENT_ERROR for method in BUDGETS
        )
    },
)
