"""The inputs that a model is verified on."""

from collections.abc import Callable
from dataclasses import dataclass

from lowtide.graph.onnx.facts import Fact, Feeds
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.interface import declared_inputs
from lowtide.graph.onnx.resizing import grown_sizes, other_sizes, tolerated_sizes
from lowtide.graph.onnx.samples import resize_sample, vary_sample
from lowtide.graph.onnx.sizes import Sizes
from lowtide.pipeline.onnx.verify.runners import Outputs
from lowtide.runtime.ort.session import RunFailed

Ask = Callable[[Feeds], Outputs | RunFailed]


@dataclass(frozen=True)
class Case:
    """An input, and the reference's answer."""

    label: str
    feeds: Feeds
    expected: Outputs

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(array.shape for array in self.feeds.values())


def find_cases(model: OnnxModel, sample: Feeds, seed: int, ask: Ask) -> list[Case]:
    if isinstance(answer := ask(sample), RunFailed):
        raise answer
    cases = [Case("the sample", sample, answer)]

    def add(label: str, feeds: Feeds) -> bool:
        if isinstance(answer := ask(feeds), RunFailed):
            return False
        cases.append(Case(label, feeds, answer))
        return True

    def takes(sizes: Sizes) -> bool:
        return add("other shapes", resize_sample(model, sample, sizes))

    add("a second input", vary_sample(model, sample, seed))
    inputs = {i.name: Fact(i.dtype, sample[i.name].shape) for i in declared_inputs(model.ir)}
    if not sum(map(takes, other_sizes(model, inputs))):
        sum(map(takes, tolerated_sizes(model, inputs, takes)))
    sum(map(takes, grown_sizes(model, inputs)))
    return cases
