"""Peak memory and step time of training on the CPU, under lowtide and PyTorch's own methods.

python benchmarks/training.py [--models gpt2 resnet] [--budgets 50% 40%] [--steps 9]
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile
from torch.utils.checkpoint import checkpoint

import lowtide.torch

MIB = 1 << 20


class Classifier(nn.Module):
    """A stem, a stack of blocks and a head, which gives its own loss."""

    def __init__(self, stem: nn.Module, blocks: list[nn.Module], head: nn.Module) -> None:
        super().__init__()
        self.stem, self.blocks, self.head = stem, nn.ModuleList(blocks), head
        self.checkpointed = False

    def forward(self, batch: Tensor, labels: Tensor) -> Tensor:
        x = self.stem(batch)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpointed else block(x)
        return functional.cross_entropy(self.head(x).flatten(0, -2), labels.flatten())


class Embeddings(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.tokens(tokens) + self.positions


class DecoderBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.1))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
            nn.Dropout(0.1),
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = self.project(x).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            normed_convolution(channels, width, 1, 1),
            nn.ReLU(inplace=True),
            normed_convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            normed_convolution(width, 4 * width, 1, 1),
        )
        keeps_shape = stride == 1 and channels == 4 * width
        self.shortcut = (
            nn.Identity() if keeps_shape else normed_convolution(channels, 4 * width, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.shortcut(x)).relu_()


def normed_convolution(channels: int, filters: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


def gpt2() -> tuple[Classifier, tuple[Tensor, Tensor]]:
    vocabulary, length, width = 2048, 256, 256
    stem = Embeddings(vocabulary, length, width)
    logits = nn.Linear(width, vocabulary, bias=False)
    logits.weight = stem.tokens.weight
    blocks = [DecoderBlock(width, heads=4) for _ in range(6)]
    model = Classifier(stem, blocks, nn.Sequential(nn.LayerNorm(width), logits))
    tokens, labels = torch.randint(vocabulary, (2, 8, length))
    return model, (tokens, labels)


def resnet() -> tuple[Classifier, tuple[Tensor, Tensor]]:
    """ResNet-50's layout at half its width."""
    channels, blocks = 32, []
    for width, depth in ((32, 3), (64, 4), (128, 6), (256, 3)):
        for index in range(depth):
            blocks.append(Bottleneck(channels, width, 2 if index == 0 and width > 32 else 1))
            channels = 4 * width
    stem = nn.Sequential(normed_convolution(3, 32, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1))
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 100))
    return Classifier(stem, blocks, head), (torch.randn(24, 3, 128, 128), torch.randint(100, (24,)))


MODELS = {"gpt2": gpt2, "resnet": resnet}


@dataclass
class Method:
    name: str
    model: nn.Module
    inputs: tuple[Tensor, ...]
    predicted_bytes: int | None = None
    seconds: list[float] = field(default_factory=list)

    def step(self) -> None:
        self.model(*self.inputs).backward()
        self.model.zero_grad()

    def gradient(self) -> Tensor:
        torch.manual_seed(0)
        self.model(*self.inputs).backward()
        gradient = torch.cat([weight.grad.flatten() for weight in self.model.parameters()])
        self.model.zero_grad()
        return gradient


def methods(model: Classifier, inputs: tuple[Tensor, ...], budgets: list[str]) -> Iterator[Method]:
    yield Method("eager", model, inputs)

    checkpointed = copy.deepcopy(model)
    checkpointed.checkpointed = True
    yield Method("`checkpoint` on each block", checkpointed, inputs)

    for share in (0.5, 0.3):
        # The partitioner that Inductor uses, over the same kernels as every other row.
        compiled = torch.compile(copy.deepcopy(model), backend=partitioner(share))
        yield Method(f"`activation_memory_budget={share}`", compiled, inputs)

    for budget in budgets:
        backend = lowtide.torch.backend(budget=budget)
        compiled = torch.compile(copy.deepcopy(model), backend=backend)
        method = Method(f"lowtide, `budget={budget}`", compiled, inputs)
        method.step()
        [plan] = backend.plans
        method.predicted_bytes = plan.peak_bytes
        yield method


def partitioner(share: float) -> Callable[..., object]:
    def backend(module: torch.fx.GraphModule, inputs: list[Tensor]) -> object:
        with torch._functorch.config.patch(activation_memory_budget=share):
            return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    return backend


def peak_bytes(run: Callable[[], object]) -> int:
    """The most that PyTorch's allocator holds above its starting level, scratch space included."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


def compare(name: str, budgets: list[str], steps: int) -> None:
    torch.manual_seed(0)
    torch.compiler.reset()
    rivals = list(methods(*MODELS[name](), budgets))
    gradients = [method.gradient() for method in rivals]
    peaks = [peak_bytes(method.step) for method in rivals]
    for _ in range(steps):  # In turns, so that a change in the machine's load touches all alike.
        for method in rivals:
            start = time.perf_counter()
            method.step()
            method.seconds.append(time.perf_counter() - start)

    print(f"\n| {name} | peak, MiB | of eager | predicted | step, ms | of eager | gradient error |")
    print("| --- " * 7 + "|")
    for method, peak, gradient in zip(rivals, peaks, gradients, strict=True):
        pairs = zip(method.seconds, rivals[0].seconds, strict=True)
        slowdown = statistics.median(mine / eager for mine, eager in pairs)
        predicted = f"{method.predicted_bytes / MIB:.1f}" if method.predicted_bytes else ""
        error = (gradient - gradients[0]).abs().max() / gradients[0].abs().max()
        print(
            f"| {method.name} | {peak / MIB:.1f} | {peak / peaks[0]:.0%} | {predicted} "
            f"| {1000 * statistics.median(method.seconds):.0f} | {slowdown:.2f}x | {error:.0e} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--budgets", nargs="+", default=["50%", "40%"])
    parser.add_argument("--steps", type=int, default=9)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print(f"PyTorch {torch.__version__}, threads: {arguments.threads}")
    for name in arguments.models:
        compare(name, arguments.budgets, arguments.steps)


if __name__ == "__main__":
    main()
