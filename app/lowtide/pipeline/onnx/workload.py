"""The requests that a model is judged on besides its sample, which is the largest.

onnxruntime's arena never shrinks, and a request that fits in none of its regions adds one. So a
stream peaks above its largest request alone, and most of all if sizes creep upwards. Each shape
comes twice, since its memory pattern is allocated the second time.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile, takewhile

from lowtide.contract.options import Options
from lowtide.contract.results import Ceiling
from lowtide.graph.onnx.dimensions import (
    Point,
    is_leading,
    is_spatial,
    misfits,
    name_if_free,
    past_of,
)
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.input_roles import Role, input_roles
from lowtide.graph.onnx.samples import refitted
from lowtide.graph.onnx.shapes import infer_shapes, unresolved
from lowtide.graph.onnx.sizes import InputRanges, is_dynamic, resolve_ranges
from lowtide.graph.onnx.structure import name_of
from lowtide.graph.onnx.tensor_info import Feeds, TensorInfo
from lowtide.pipeline.onnx.reference import Reference
from lowtide.pipeline.onnx.verify.runners import in_onnxruntime
from lowtide.runtime.ort.failures import RunFailed
from lowtide.runtime.ort.loader import Loader
from lowtide.runtime.ort.session import Footprint, Workload

_Request = Iterable[Point]
"""Alternatives, of which the first that the model takes is sent."""

_RISING_SHARES = (0.03, 0.07, 0.14, 0.29, 0.57, 0.81)
_FALLING_SHARES = (0.37, 0.1)
_MOST_SHARE = 2.5
"""Of the top's work, for all of a stream's shapes together."""

_DECODING_STEPS = 3
_SMALL_LENGTH = 12
_SMALL_SIDE = 128
_SMALL_PAST = 128
_SMALL_SHARE = 1 / 40
"""Of a length that counts finer things than words, such as the samples of a sound."""


def workload_for(reference: Reference, options: Options) -> Workload:
    """Nothing, for a model that takes only one size or is not run."""
    if reference.is_frozen or reference.obstacle or not is_dynamic(reference.model):
        return Workload()
    sample = reference.sample(options.seed)
    shapes = {name: info.shape for name, info in reference.inputs.items()}
    ranges = resolve_ranges(reference.model, options.dim_ranges, shapes)
    maker = _Maker(reference, sample, ranges)
    requests = list(filter(None, map(maker.first, _stream(ranges))))
    steps, fed_back = _steps(reference, ranges, sample, requests)
    decoded = set(map(id, [sample, *steps] if steps else ()))
    others = (feeds for feeds in requests if id(feeds) not in decoded)
    stream = [feeds for feeds in others for _ in range(1 if feeds is sample else 2)]
    small = maker.first(each for each in _small(ranges) if each != ranges.top)
    outputs = filter(None, map(reference.env.get, reference.model.ir.graph.outputs))
    output_bytes = sum(info.nbytes for info in outputs) if options.ranges else None
    return Workload(stream, small, output_bytes, steps, fed_back)


def _steps(
    reference: Reference, ranges: InputRanges, sample: Feeds, requests: list[Feeds]
) -> tuple[list[Feeds], dict[str, str]]:
    """The requests that continue the sample, and the output that each of their caches comes from.

    That is the next output that grows as the cache does. Its contents don't matter to memory.
    """
    later = list(dropwhile(lambda feeds: feeds is not sample, requests))[1 : 1 + _DECODING_STEPS]
    past = _decoding_dimensions(ranges)[1]
    if not (ranges.decoder and past) or ranges.ranges[past].varies or len(later) < _DECODING_STEPS:
        return [], {}
    model, inputs = reference.model.ir, reference.inputs
    stepped = {n: TensorInfo(inputs[n].dtype, later[0][n].shape) for n in inputs if n in later[0]}
    envs = reference.env, infer_shapes(model, {**inputs, **stepped})
    grown = {
        name_of(value): [(env[value].dtype, env[value].shape) for env in envs if value in env]
        for value in model.graph.outputs
    }
    fed_back = {}
    for name in filter(stepped.__contains__, ranges.decoder.caches):
        if stepped[name].shape != inputs[name].shape:
            wanted = [(inputs[name].dtype, feeds[name].shape) for feeds in later[:2]]
            if (output := next((each for each in grown if grown[each] == wanted), None)) is None:
                return [], {}
            fed_back[name] = output
            del grown[output]
    return (later, fed_back) if fed_back else ([], {})


def ceiling_of(footprint: Footprint, workload: Workload, options: Options) -> Ceiling | None:
    if not options.ranges:
        return None
    return Ceiling(
        ranges=options.ranges,
        requests=len(workload.stream) + len(workload.steps),
        headroom_bytes=footprint.headroom_bytes,
    )


def without_refused(workload: Workload, loader: Loader, model: OnnxModel) -> Workload:
    """Inference does not know all that a model refuses, so this asks onnxruntime."""
    requests = [*workload.stream, *workload.steps, *filter(None, [workload.small])]
    distinct = {id(feeds): feeds for feeds in requests}
    answers = in_onnxruntime(loader, model)(distinct.values())
    refused = {key for key, it in zip(distinct, answers, strict=True) if isinstance(it, RunFailed)}
    if not refused:
        return workload
    stream = [feeds for feeds in workload.stream if id(feeds) not in refused]
    steps = list(takewhile(lambda feeds: id(feeds) not in refused, workload.steps))
    small = None if id(workload.small) in refused else workload.small
    return replace(workload, stream=stream, small=small, steps=steps)


@dataclass(frozen=True)
class _Maker:
    """Makes the sample over at other sizes."""

    reference: Reference
    sample: Feeds
    ranges: InputRanges

    def first(self, request: _Request) -> Feeds | None:
        points = (near for point in request for near in self.ranges.rounded(point))
        return next((self._at(point) for point in points if self._fits(point)), None)

    def _at(self, point: Point) -> Feeds:
        if point == self.ranges.top:
            return self.sample
        sizes = self.ranges.at(point)
        roles = input_roles(self.reference.model.ir, sizes)
        resized = refitted(self.sample, sizes, self._roles, roles)
        return self.sample | {n: a for n, a in resized.items() if n not in self.reference.trained}

    def _fits(self, point: Point) -> bool:
        """Inference must get as far as it does at the top."""
        return self._faults(point) <= self._faults_at_top

    def _faults(self, point: Point) -> float:
        model, sizes = self.reference.model.ir, self.ranges.at(point)
        if any(size < 0 for info in sizes.values() for size in info.shape):
            return math.inf
        env = infer_shapes(model, sizes)
        return len(unresolved(model, env)) + len(misfits(model, env))

    @cached_property
    def _faults_at_top(self) -> float:
        return self._faults(self.ranges.top)

    @cached_property
    def _roles(self) -> dict[str, Role]:
        return input_roles(self.reference.model.ir, self.reference.inputs)


def _stream(ranges: InputRanges) -> Iterator[_Request]:
    """Sizes rise and then fall. A decoder answers its longest prompt in between."""
    new, past = _decoding_dimensions(ranges)
    varying = [name for name, sizes in ranges.ranges.items() if sizes.varies and name != past]
    prompt = {**ranges.top, **({past: ranges.ranges[past].low} if past else {})}
    rising, falling = _mixed(ranges, varying, prompt)
    yield from ([point] for point in rising)
    if past:
        yield from _conversation(ranges, prompt, new, past)
    yield from ([point] for point in falling)


def _mixed(ranges: InputRanges, names: list[str], top: Point) -> tuple[list[Point], list[Point]]:
    """Corners and middles of the ranges, as many as the stream has time for."""
    lows = {name: max(ranges.ranges[name].low, 1) for name in names}

    def share(point: Point) -> float:
        return math.prod(point[name] / top[name] for name in names)

    def middle(turn: int, wanted: float) -> Point:
        """The dimensions take turns to give up the most. Odd sizes leave a loop a short trip."""
        weights = [1 + 2 * (at == turn % len(names)) for at in range(len(names))]
        point = dict(top)
        for at in sorted(range(len(names)), key=lambda at: top[names[at]] / lows[names[at]]):
            name, left = names[at], wanted / share(point)
            size = int(top[name] * left ** (weights[at] / sum(weights))) | 1
            point[name], weights[at] = min(max(size, lows[name]), top[name]), 0
        return point

    corners = [{**top, **lows}, *({**top, **lows, name: top[name]} for name in names)]
    rising = [middle(*each) for each in enumerate(_RISING_SHARES)] if names else []
    falling = [middle(*each) for each in enumerate(_FALLING_SHARES)] if names else []
    kept: list[Point] = []
    for point in (*corners, *rising, *falling):
        if point not in (top, *kept) and sum(map(share, [*kept, point])) <= _MOST_SHARE:
            kept.append(point)
    early = [point for point in kept if point in (*corners, *rising)]
    return sorted(early, key=share), [point for point in kept if point not in early]


def _conversation(
    ranges: InputRanges, prompt: Point, new: str | None, past: str
) -> Iterator[_Request]:
    """A prefill, and then steps of one token: after it and, if the past has a range, at its end.

    A prompt that is as long as the model allows is followed by the steps that lead up to it.
    """
    step, sizes = {**prompt, **({new: 1} if new else {})}, ranges.ranges[past]
    first = prompt[past] + (prompt[new] if new else 1)
    pasts = list(range(first, first + _DECODING_STEPS))
    if sizes.varies:
        between = ((first + sizes.high) // 2, sizes.high - 1, sizes.high)
        pasts = sorted({min(max(each, sizes.low), sizes.high) for each in (first, *between)})
    yield [prompt]
    for length in pasts:
        yield [{**step, past: length}, {**step, past: max(length - _DECODING_STEPS, 0)}]


def _small(ranges: InputRanges) -> _Request:
    """One short sentence, a small image or one decoding step, or else a few times that."""
    new, past = _decoding_dimensions(ranges)
    top = ranges.top

    def size(name: str, scale: int) -> int:
        sizes = ranges.ranges[name]
        if name == new:
            return 1
        if name == past:
            wanted = min(_SMALL_PAST, top[past] + (top[new] if new else 1) - 1)
            return min(max(wanted, sizes.low), sizes.high) if sizes.varies else wanted
        if is_leading(ranges.formulas, name):
            least = 1
        else:
            is_side = is_spatial(ranges.formulas, name)
            least = _SMALL_SIDE if is_side else max(_SMALL_LENGTH, int(_SMALL_SHARE * top[name]))
        return min(max(least * scale, sizes.low * sizes.varies), top[name])

    return ({name: size(name, scale) for name in top} for scale in (1, 4, 16))


def _decoding_dimensions(ranges: InputRanges) -> tuple[str | None, str | None]:
    """Those of a decoder's new tokens and of its past, where they are free."""
    if (decoder := ranges.decoder) is None:
        return None, None
    new, past = ranges.formulas[decoder.tokens][1], past_of(decoder, ranges.formulas)
    return name_if_free(new), name_if_free(past)
