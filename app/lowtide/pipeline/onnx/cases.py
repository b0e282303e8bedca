"""Inputs of other shapes that the reference takes, for the search."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from lowtide.graph.onnx.facts import Fact, Feeds
from lowtide.graph.onnx.resizing import grown_sizes, other_sizes, tolerated_sizes
from lowtide.graph.onnx.samples import resize_sample
from lowtide.graph.onnx.sizes import Sizes, is_dynamic
from lowtide.pipeline.onnx.subject import Subject


@dataclass(frozen=True)
class Case:
    inputs: Mapping[str, Fact]
    feeds: Feeds

    @property
    def elements(self) -> int:
        return sum(fact.elements for fact in self.inputs.values())


def cases_for(subject: Subject, sample: Feeds, runs: Callable[[Feeds], bool]) -> list[Case]:
    model, inputs = subject.model, subject.inputs
    cases: list[Case] = []
    if not is_dynamic(model):
        return cases

    def takes(sizes: Sizes) -> bool:
        if taken := runs(feeds := resize_sample(model, sample, sizes)):
            cases.append(Case(sizes, feeds))
        return taken

    def count_taken(several: Iterable[Sizes]) -> int:
        return sum(map(takes, several))

    if not count_taken(other_sizes(model, inputs)):
        count_taken(tolerated_sizes(model, inputs, takes))
    count_taken(_grown(subject, cases))
    return cases


def _grown(subject: Subject, cases: list[Case]) -> list[Sizes]:
    """A dimension that is 1 in the sample broadcasts, which hides mistakes until it is not."""
    runnable = [subject.inputs, *(case.inputs for case in cases)]
    varied = [each for each in runnable if _axes_above_one(each) >= _axes_above_one(subject.inputs)]
    base = min(varied, key=lambda each: sum(fact.elements for fact in each.values()))
    seen = set().union(*map(_axes_above_one, runnable))
    return [sizes for sizes in grown_sizes(subject.model, base) if _axes_above_one(sizes) - seen]


def _axes_above_one(inputs: Mapping[str, Fact]) -> set[tuple[str, int]]:
    shapes = ((name, fact.shape) for name, fact in inputs.items())
    return {(name, axis) for name, shape in shapes for axis, size in enumerate(shape) if size > 1}
