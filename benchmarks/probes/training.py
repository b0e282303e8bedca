"""Peak memory and step time of training, under lowtide and PyTorch's own methods."""

import copy
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

import lowtide.torch
from benchmarks.probes.records import CHECKPOINT, CHUNKED, EAGER, INDUCTOR, LOWTIDE, Step
from benchmarks.timing import in_turns, seconds

if TYPE_CHECKING:
    from benchmarks.inputs.training import Scale, Workload

_ROUNDS = 5


@dataclass(frozen=True)
class Method:
    model: nn.Module
    loss: Callable[[], Tensor]

    def step(self) -> None:
        self.loss().backward()
        self.model.zero_grad()

    def gradient(self) -> Tensor:
        self.loss().backward()
        return taken_gradient(self.model)

    @property
    def predicted_bytes(self) -> int | None:
        return max((plan.peak_bytes for plan in getattr(self.loss, "plans", ())), default=None)


def steps(name: str, scale: "Scale", budgets: dict[str, str], scratch: Path) -> dict[str, Step]:
    """On one thread of the CPU. `budgets` has one for each of lowtide's compilers."""
    # Tests import this module for `peak_bytes`, and transformers takes seconds to load.
    from benchmarks.inputs.training import built

    torch.set_num_threads(1)
    _start_inductor_afresh(scratch / f"inductor-{name}")
    rivals = dict(_methods(built(name, scale), budgets))
    first_seconds = {label: seconds(method.step) for label, method in rivals.items()}
    exact = rivals[EAGER].gradient()
    timings = in_turns([method.step for method in rivals.values()], _ROUNDS)
    return {
        label: Step(
            peak_bytes=peak_bytes(method.step),
            predicted_bytes=method.predicted_bytes,
            time_ratio=timing.ratio,
            first_seconds=first_seconds[label],
            gradient_error=relative_error(method.gradient(), exact),
        )
        for (label, method), timing in zip(rivals.items(), timings, strict=True)
    }


def taken_gradient(model: nn.Module) -> Tensor:
    """All the weights' gradients as one vector in main memory. The model is left with none."""
    gradient = torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()])
    model.zero_grad()
    return gradient


def relative_error(gradient: Tensor, exact: Tensor) -> float:
    return float((gradient - exact).square().sum().sqrt() / exact.square().sum().sqrt())


def peak_bytes(run: Callable[[], object], device: str = "cpu") -> int:
    """The most that PyTorch's allocator holds above its starting level, scratch space included."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before_bytes = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before_bytes
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def _start_inductor_afresh(cache: Path) -> None:
    """No first step may find its kernels cached, or pay for Inductor's own start."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    torch.compile(lambda x: x.sin().sum())(torch.ones(64, requires_grad=True)).backward()


def _methods(workload: "Workload", budgets: dict[str, str]) -> Iterator[tuple[str, Method]]:
    yield EAGER, Method(workload.model, workload.loss)

    own = copy.deepcopy(workload)
    yield INDUCTOR, Method(own.model, torch.compile(own.loss))

    own = workload.checkpointed()
    yield CHECKPOINT, Method(own.model, own.loss)
    if workload.is_language_model:
        yield CHUNKED, Method(own.model, own.chunked_loss)

    for compiler, label in LOWTIDE.items():
        own, options = copy.deepcopy(workload), {"budget": budgets[compiler], "compiler": compiler}
        yield label, Method(own.model, lowtide.torch.compile(own.loss, cache=False, **options))
