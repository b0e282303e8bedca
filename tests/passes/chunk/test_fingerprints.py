"""Reuse changes no result, and like blocks are solved once."""

import math
from dataclasses import astuple
from functools import partial
from itertools import product

import numpy as np
import pytest

from lowtide.passes.chunk import candidates, estimator, fingerprints, planner
from lowtide.passes.chunk.candidates import Chunker
from lowtide.passes.chunk.cost import estimate
from lowtide.passes.chunk.estimator import Estimator
from lowtide.passes.chunk.plan import Policy
from lowtide.passes.chunk.planner import PlanningMemo, plan_loops
from lowtide.passes.chunk.rewrite import LoopWriter, rewrite
from lowtide.passes.chunk.scope import Scope
from lowtide.solvers.effort import NEVER
from tests.passes.chunk.random_graphs import repeating_network
from tests.passes.chunk.splitting import SWEEP, Draft, subject_of


def scope_of(model, sizes):
    return Scope.of(model, sizes)


def described(loops):
    return [
        (
            (loop.step, loop.least_step, loop.widest, loop.region.direction, loop.region.whole),
            [(node, it.span, it.needs, it.split.links) for node, it in loop.region.members.items()],
        )
        for loop in loops
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4 * SWEEP))
def test_plans_and_estimates_equal_those_without_reuse(seed, monkeypatch):
    draft = Draft((17, 24, 11)[seed % 3], seed, dynamic=seed % 4 > 1)
    model, sizes = subject_of(draft, repeating_network(draft, images=seed % 2)).sized()
    scope, solved = scope_of(model, sizes), PlanningMemo()
    estimates = Estimator(model, scope, solved)
    for share, pieces in product((2, 5), (1, 6)):
        keep_bytes = max(scope.output_bytes.values()) // share
        policy = Policy(
            keep_bytes,
            keep_bytes // pieces,
            draft.pick(2, math.inf),
            draft.pick(0.3, 9),
            share == 5,
        )
        loops = estimates.planner.loops(policy)
        costs, outline = estimates.estimate(policy, loops)
        with monkeypatch.context() as without_reuse:
            without_reuse.setattr(fingerprints, "_MOST_NODES", 0)
            alone = plan_loops(scope, policy)
            unguarded = partial(LoopWriter, computes_guards=False)
            without_reuse.setattr("lowtide.passes.chunk.rewrite.LoopWriter", unguarded)
            written = rewrite(model, scope, policy, alone)
        assert described(loops) == described(alone)
        assert outline == written.loops
        assert astuple(costs.total()) == pytest.approx(
            astuple(estimate(written.model, written.sizes)), 1e-12
        )


def block(d, x, *, width=16, axis=3, pads=(1, 1), scale=2.0, swapped=False):
    wide = d.Conv(x, d.weight(width, 2, 3, 1))
    wide = d.Softmax(d.Pad(wide, [0, 0, pads[0], 0, 0, 0, pads[1], 0]), axis=axis)
    scaled = d.Mul(wide, scale)
    difference = d.Sub(scaled, wide) if swapped else d.Sub(wide, scaled)
    return d.Conv(difference, d.weight(2, width, 1, 1))


def stack(*changes):
    draft = Draft(17, 0, dynamic=False)
    x = draft.Neg(draft.x(1, 2, 24, 6))
    for each in changes:
        x = block(draft, x, **each)
    return subject_of(draft, draft.Transpose(x))


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({}, 1),
        ({"scale": np.float32(3)}, 1),
        ({"axis": 2}, 2),
        ({"pads": (2, 0)}, 2),
        ({"width": 20}, 2),
        ({"swapped": True}, 2),
    ],
    ids=str,
)
def test_a_block_is_like_another_up_to_its_weights(change, kinds):
    subject = stack({}, change, {})
    model, sizes = subject.sized()
    scope, policy, solved = scope_of(model, sizes), Policy(2000, 2000), PlanningMemo()
    loops = plan_loops(scope, policy, solved)
    assert len(solved.regions) == kinds
    subject.assert_matched_by(rewrite(model, scope, policy, loops, solved).model)


@pytest.mark.slow
def test_a_deep_model_takes_no_more_solves_than_a_shallow_one(monkeypatch):
    calls = []

    def count(module, name):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, **k: calls.append(name) or original(*a, **k))

    for place in (planner, "grow"), (planner, "_cheapest"), (estimator, "LoopWriter"):
        count(*place)
    count(candidates, "rewrite")

    def search(layers):
        calls.clear()
        found = Chunker(*stack(*[{}] * layers).sized()).search(NEVER).values()
        return sorted(calls), [each.peak_bytes for each in found]

    shallow, deep = search(3), search(12)
    assert shallow == deep
    assert set(deep[0]) == {"grow", "_cheapest", "LoopWriter"}
