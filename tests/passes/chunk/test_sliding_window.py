"""Loops that carry rows from trip to trip. LOWTIDE_SWEEP=20 draws twenty times as many."""

import numpy as np
import pytest

from lowtide.passes.chunk.candidates import Chunker
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.region import WITH_SLIDING_WINDOW, grow
from lowtide.passes.chunk.rewrite import rewrite
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sliding_window import with_sliding_window
from lowtide.passes.chunk.small_trips import with_short_steps, written_again
from lowtide.solvers.effort import NEVER
from tests.passes.chunk.splitting import SWEEP, Draft, subject_of


def conv(d, x, dilation=1, front=None, channels=(4, 4)):
    front = dilation if front is None else front
    pads = [front, front, 2 * dilation - front, 2 * dilation - front]
    return d.Conv(x, d.weight(*channels, 3, 3), dilations=[dilation] * 2, pads=pads)


def doubled(d, x):
    scales = np.array([1, 1, 2, 2], np.float32)
    return d.Resize(x, np.zeros(0, np.float32), scales, mode=d.pick("nearest", "linear"))


def layer(d, x):
    dilation = d.pick(1, 2, 4)
    return d.pick(
        lambda: d.Add(x, conv(d, d.Tanh(conv(d, x, dilation)), dilation)),
        lambda: d.Tanh(conv(d, x, dilation, front=d.between(0, 2 * dilation))),
        lambda: d.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
        lambda: conv(d, d.Concat(x, conv(d, x), axis=1), channels=(4, 8)),
    )()


def enlarged(d, x):
    return d.pick(
        lambda: doubled(d, x),
        lambda: d.DepthToSpace(conv(d, x, channels=(16, 4)), blocksize=2),
        lambda: d.ConvTranspose(x, d.weight(4, 4, 4, 4), strides=[2, 2], pads=[1] * 4),
    )()


def upscaler(d):
    image = d.x("n", 4, "h", "w")
    x = stem = conv(d, image)
    for _ in range(d.between(1, 3)):
        x = layer(d, x)
    x = enlarged(d, d.Add(x, stem))
    for _ in range(d.between(0, 2)):
        x = layer(d, x)
    return d.Add(conv(d, x), doubled(d, image))


def uneven_conv(d, x, rank, axis):
    """It keeps the length of `axis`, and perhaps no other."""
    kernel, dilations, group = d.between(1, 4, rank), d.between(1, 3, rank), d.pick(1, 2, 4)
    kernel[axis] += 1
    weight = d.weight(4, 4 // group, *kernel), d.weight(4)
    if d.between(0, 3) == 0:
        return d.Conv(x, *weight, group=group, auto_pad=d.pick("SAME_UPPER", "SAME_LOWER"))
    totals = [(size - 1) * dilation for size, dilation in zip(kernel, dilations, strict=True)]
    fronts = [d.pick(0, total, d.between(0, total)) for total in totals]
    pads = fronts + [total - front for total, front in zip(totals, fronts, strict=True)]
    return d.Conv(x, *weight, group=group, dilations=dilations, pads=pads)


def branches(d, rank, axis):
    """Values whose readers pad in different ways, and run ahead by different numbers of rows."""
    values = [uneven_conv(d, d.x("n", 4, *("h", "w", 3)[:rank]), rank, axis)]
    for _ in range(d.between(2, 5)):
        other = d.pick(
            lambda x: x,
            lambda x: uneven_conv(d, x, rank, axis),
            lambda x: d.AveragePool(x, kernel_shape=[3] * rank, pads=[1] * 2 * rank),
        )(d.pick(*values))
        values.append(d.Tanh(d.Add(uneven_conv(d, values[-1], rank, axis), other)))
    strides = [1 if own == axis else 2 for own in range(rank)]
    return d.Conv(values[-1], d.weight(2, 4, *[3] * rank), strides=strides, pads=[1] * 2 * rank)


def long_skip(d):
    """A cheap stem, of which each trip needs rows that lie far apart."""
    image = d.x("n", 1, "h", "w")
    stem = conv(d, image, channels=(2, 1))
    stem = stem if d.dynamic else d.pick(lambda x: x, lambda x: doubled(d, x))(stem)
    stem = d.pick(lambda x: x, d.Tanh, lambda x: d.Add(x, d.Relu(x)))(stem)
    x = conv(d, stem, channels=(48, 2))
    for _ in range(d.between(4, 5)):
        x = conv(d, d.Tanh(x), 6, front=d.between(0, 6), channels=(48, 48))
    return d.Add(conv(d, x, channels=(2, 48)), stem)


def assert_slides_alike(draft, output, axis):
    subject = subject_of(draft, output)
    model, sizes = subject.sized()
    scope = Scope.of(model, sizes)
    root, virtual = scope.nodes[-1], {node for node in scope.nodes if scope.output_bytes[node]}
    region = with_sliding_window(scope, grow(scope, root, axis, virtual))
    loop = Loop(region, region.granule * draft.pick(1, 2, 3, 7), region.granule, root)
    written = rewrite(model, scope, Policy(2**60, 2**60), [loop]).model
    subject.assert_matched_by(written)
    subject.assert_matched_by(with_short_steps(written))
    return region


def dilated_stack(dynamic, *shape):
    d = Draft(17, 0, dynamic)
    x = conv(d, d.x(*shape), channels=(32, 1))
    for dilation in (1, 2, 4) * 2:
        x = d.Add(x, d.Tanh(conv(d, x, dilation, channels=(32, 32))))
    return subject_of(d, conv(d, x, channels=(1, 32)))


@pytest.mark.parametrize("seed", range(8 * SWEEP))
def test_a_sliding_window_gives_the_same_answers(seed):
    draft = Draft((11, 24, 17)[seed % 3], seed, dynamic=seed % 2)
    assert_slides_alike(draft, upscaler(draft), draft.pick(2, 3))


@pytest.mark.parametrize("seed", range(8 * SWEEP))
def test_convolutions_that_share_a_window_each_get_their_own_padding(seed):
    draft = Draft((11, 24, 17)[seed % 3], seed, dynamic=seed % 2)
    rank = draft.between(1, 3)
    axis = draft.between(0, rank - 1)
    assert_slides_alike(draft, branches(draft, rank, axis), 2 + axis)


@pytest.mark.parametrize("seed", range(4 * SWEEP))
def test_a_cheap_stem_runs_once_for_each_end_of_a_long_skip(seed):
    draft = Draft(17, seed, dynamic=seed % 2)
    region = assert_slides_alike(draft, long_skip(draft), draft.pick(2, 3))
    assert any(member.parts for member in region.members.values())


@pytest.mark.slow
@pytest.mark.parametrize(("dynamic", "batch"), [(False, 1), (True, "n")])
def test_a_deep_stack_is_cut_to_a_third_for_little_more_work(dynamic, batch):
    subject = dilated_stack(dynamic, batch, 1, 301, 161)
    model, sizes = subject.sized()
    chunker = Chunker(model, sizes)
    own = chunker.baseline
    rewrites = (
        chunker.rewrite(chunking)
        for chunking, cost in chunker.search(NEVER).items()
        if cost.peak_bytes < own.peak_bytes / 3 and cost.work < 1.6 * own.work
    )
    sliding = next(each for each in rewrites if WITH_SLIDING_WINDOW in str(each.loops))
    subject.assert_matched_by(sliding.model)
    subject.assert_matched_by(written_again(model, sizes, sliding.loops))
