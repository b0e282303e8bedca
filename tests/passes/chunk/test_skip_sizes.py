"""Decoders that fit their tensors to a skip connection's size, which may be even or odd."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from lowtide.graph.onnx.operators import is_guard
from lowtide.passes.chunk.plan import Loop, Policy
from lowtide.passes.chunk.region import grow
from lowtide.passes.chunk.rewrite import rewrite
from lowtide.passes.chunk.scope import Scope
from lowtide.passes.chunk.sliding_window import with_sliding_window
from tests.onnx_models import session
from tests.passes.chunk.random_graphs import doubled
from tests.passes.chunk.splitting import SAMPLE, SWEEP, Draft, subject_of

USUAL = [{"n": 1, "h": h, "w": w} for h, w in ((16, 24), (17, 10), (42, 31), (43, 45), (61, 22))]
NONE = np.zeros(0, np.float32)


def resized(d, low, skip):
    grids = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners")
    sizes = d.Concat(d.Slice(d.Shape(low), [0], [2]), d.Slice(d.Shape(skip), [2], [4]), axis=0)
    return d.Resize(
        *(low, NONE, NONE if d.opset < 13 else "", sizes),
        mode=d.pick("nearest", "linear"),
        coordinate_transformation_mode=d.pick(*grids),
        nearest_mode=d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    )


def padded(d, low, skip):
    high = doubled(d, low, d.pick("half_pixel", "align_corners"))
    missing = d.Slice(d.Sub(d.Shape(skip), d.Shape(high)), [2], [4])
    front = d.pick(missing, d.Mul(missing, [0, 0]))
    return d.Pad(high, d.Concat([0, 0], front, [0, 0], d.Sub(missing, front), axis=0))


def cropped(d, low, skip):
    high = d.ConvTranspose(low, d.weight(4, 4, 5, 5), strides=[2, 2])
    wanted = d.Slice(d.Shape(skip), [2], [4])
    start = d.Div(d.Sub(d.Slice(d.Shape(high), [2], [4]), wanted), d.pick([2, 2], [9, 9]))
    return d.Slice(high, start, d.Add(start, wanted), [2, 3])


def same_size(d, x, channels=4):
    return d.Tanh(d.Conv(x, d.weight(4, channels, 3, 3), pads=[1] * 4))


def decoder(d, fitted):
    skip = same_size(d, d.x("n", 4, "h", "w"))
    stride = d.pick(2, 2, 3, 4) if fitted is resized else 2
    if d.pick(0, 1):
        low = d.MaxPool(skip, kernel_shape=[stride] * 2, strides=[stride] * 2)
    else:
        low = d.Conv(skip, d.weight(4, 4, 3, 3), strides=[stride] * 2, pads=[1] * 4)
    high = fitted(d, same_size(d, low), skip)
    if d.pick(0, 1, 1):
        return same_size(d, same_size(d, d.Concat(skip, high, axis=1), channels=8))
    return same_size(d, same_size(d, high))


def subject_at_usual_sizes(draft, output):
    subject = subject_of(draft, output)
    original = session(subject.proto, optimized=False)
    usual = list(map(draft.feeds, USUAL if draft.dynamic else ()))
    subject.answers += [(feeds, original.run(None, feeds)) for feeds in usual]
    return subject, usual


def looped(draft, model, scope, region):
    step = region.granule * draft.pick(1, 1, 2)
    loop = Loop(region, step, region.granule, region.root)
    return rewrite(model, scope, Policy(2**60, 2**60), [loop]).model


def guards_hold(model, requests):
    proto = ir.to_proto(model.ir)
    names = [node.outputs[0].name for node in model.ir.graph if is_guard(node)]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    runner = session(proto)
    return all(all(runner.run(names, feeds)) for feeds in requests)


@pytest.mark.parametrize("seed", range(6 * SWEEP))
@pytest.mark.parametrize("fitted", [resized, padded, cropped])
def test_one_loop_takes_both_levels_at_every_usual_size(fitted, seed):
    draft = Draft((18, 11)[seed % 2], seed, dynamic=seed % 3 > 0)
    subject, usual = subject_at_usual_sizes(draft, decoder(draft, fitted))
    model, sizes = subject.sized()
    scope, root = Scope.of(model, sizes), model.ir.graph.outputs[0].producer()
    region = grow(scope, root, draft.pick(2, 2, 3), set(scope.nodes) - scope.shape_arithmetic)
    assert [value for value, slices in region.borders.items() if slices] == [*model.ir.graph.inputs]
    written = looped(draft, model, scope, region)
    subject.assert_matched_by(written)
    assert guards_hold(written, usual)


@pytest.mark.parametrize("seed", range(3 * SWEEP))
def test_a_window_slides_past_a_resize_of_what_exists_whole(seed):
    draft = Draft(18, seed, dynamic=True)
    low = draft.x("n", 4, *draft.pick((1, 1), (3, 2), ("w", "h")))
    skip = draft.x("n", 4, "h", "w")
    joined = draft.Concat(skip, resized(draft, low, skip), axis=1)
    output = same_size(draft, same_size(draft, same_size(draft, joined, channels=8)))
    subject, _ = subject_at_usual_sizes(draft, output)
    model, sizes = subject.sized()
    scope, root = Scope.of(model, sizes), model.ir.graph.outputs[0].producer()
    region = grow(scope, root, 2, set(scope.nodes) - scope.shape_arithmetic)
    sliding = with_sliding_window(scope, region)
    assert "Resize" in {node.op_type for node in sliding.members}
    for each in (region, sliding):
        subject.assert_matched_by(looped(draft, model, scope, each))


@pytest.mark.parametrize("seed", range(4 * SWEEP))
def test_rows_are_looked_up_as_the_runtime_rounds_them(seed):
    """In a long image, float32 puts many rows on either side of a tie."""
    draft = Draft(18, seed, dynamic=True)
    skip, stride = draft.x("n", 1, "h", "w"), draft.pick(2, 3, 4)
    low = draft.MaxPool(skip, kernel_shape=[stride, 1], strides=[stride, 1], ceil_mode=seed % 2)
    subject = subject_of(draft, draft.Neg(resized(draft, low, skip)))
    original = session(subject.proto)
    long = [draft.feeds({"n": 1, "h": h, "w": 1}) for h in range(2001, 2007)]
    subject.answers += [(feeds, original.run(None, feeds)) for feeds in long]
    model, sizes = subject.sized()
    scope, root = Scope.of(model, sizes), model.ir.graph.outputs[0].producer()
    region = grow(scope, root, 2, set(scope.nodes) - scope.shape_arithmetic)
    subject.assert_matched_by(written := looped(draft, model, scope, region))
    assert guards_hold(written, long)


@pytest.mark.parametrize("axis", [2, 3])
def test_a_strip_with_its_halo_stays_as_large_as_in_the_sample(axis):
    draft = Draft(18, 0, dynamic=True)
    subject = subject_of(draft, same_size(draft, same_size(draft, draft.x("n", 4, "h", "w"))))
    model, sizes = subject.sized()
    scope, root = Scope.of(model, sizes), model.ir.graph.outputs[0].producer()
    region = grow(scope, root, axis, set(scope.nodes))
    step, halo, widest = 10, 2, next(iter(region.members))
    written = rewrite(model, scope, Policy(2**60, 2**60), [Loop(region, step, 1, widest)]).model
    (stack,) = (node.outputs[0].name for node in written.ir.graph if node.op_type == "Scan")
    proto = ir.to_proto(written.ir)
    proto.graph.output.append(onnx.ValueInfoProto(name=stack))
    along, across = "hw" if axis == 2 else "wh"
    for times in (1, 2, 3):
        feeds = draft.feeds(SAMPLE | {along: 120, across: times * SAMPLE[across]})
        (pieces,) = session(proto).run([stack], feeds)
        assert pieces.shape[axis + 1] + halo == (step + halo) // times
