"""Peak memory and step time of training on one thread, under lowtide and PyTorch's own methods."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

import lowtide.torch
from benchmarks.inputs.classifiers import CLASSIFIERS, Classifier
from benchmarks.probes.records import BUDGETS, CHECKPOINT, EAGER, PARTITIONER_SHARES, Step
from benchmarks.timing import in_turns

_ROUNDS = 5


@dataclass(frozen=True)
class Method:
    model: nn.Module
    inputs: tuple[Tensor, ...]
    predicted_bytes: int | None = None

    def step(self) -> None:
        self.model(*self.inputs).backward()
        self.model.zero_grad()

    def gradient(self) -> Tensor:
        torch.manual_seed(0)
        self.model(*self.inputs).backward()
        gradient = torch.cat([weight.grad.flatten() for weight in self.model.parameters()])
        self.model.zero_grad()
        return gradient


def steps(name: str) -> dict[str, Step]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rivals = dict(_methods(*CLASSIFIERS[name]()))
    gradients = [method.gradient() for method in rivals.values()]
    errors = [(each - gradients[0]).abs().max() / gradients[0].abs().max() for each in gradients]
    timings = in_turns([method.step for method in rivals.values()], _ROUNDS)
    return {
        label: Step(peak_bytes(method.step), method.predicted_bytes, timing.ratio, float(error))
        for (label, method), timing, error in zip(rivals.items(), timings, errors, strict=True)
    }


def peak_bytes(run: Callable[[], object]) -> int:
    """The most that PyTorch's allocator holds above its starting level, scratch space included."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def _methods(model: Classifier, inputs: tuple[Tensor, ...]) -> Iterator[tuple[str, Method]]:
    yield EAGER, Method(model, inputs)

    checkpointed = copy.deepcopy(model)
    checkpointed.checkpointed = True
    yield CHECKPOINT, Method(checkpointed, inputs)

    for label, share in PARTITIONER_SHARES.items():
        yield (
            label,
            Method(torch.compile(copy.deepcopy(model), backend=_partitioner(share)), inputs),
        )

    for label, budget in BUDGETS.items():
        backend = lowtide.torch.backend(budget=budget)
        method = Method(torch.compile(copy.deepcopy(model), backend=backend), inputs)
        method.step()
        [plan] = backend.plans
        yield label, replace(method, predicted_bytes=plan.peak_bytes)


def _partitioner(share: float) -> Callable[..., object]:
    """The one that Inductor uses, over the same kernels as every other method."""

    def backend(module: torch.fx.GraphModule, inputs: list[Tensor]) -> object:
        with torch._functorch.config.patch(activation_memory_budget=share):
            return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    return backend
