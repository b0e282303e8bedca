"""Whole networks under many policies. LOWTIDE_SWEEP=20 draws twenty times as many."""

import math

import pytest

from lowtide.passes.chunk import candidates
from lowtide.passes.chunk.candidates import Chunker
from lowtide.passes.chunk.plan import Policy
from lowtide.passes.chunk.planner import plan_loops
from lowtide.passes.chunk.prepare import prepared
from lowtide.passes.chunk.rewrite import rewrite
from lowtide.passes.chunk.scope import Scope
from lowtide.solvers.effort import NEVER
from tests.passes.chunk.random_graphs import flat_feed_forward, image_network, token_network
from tests.passes.chunk.splitting import SWEEP, Draft, forced_loops, subject_of


def drawn(network, seed):
    draft = Draft((11, 24, 17)[seed % 3], seed, dynamic=seed % 2)
    return subject_of(draft, network(draft))


def test_every_candidate_gives_the_same_answers():
    draft = Draft(17, 0, dynamic=True)
    subject = subject_of(draft, flat_feed_forward(draft, draft.x("n", "h", 8)))
    chunker = Chunker(*subject.sized())
    found = chunker.search(NEVER)
    assert found
    for chunking in found:
        subject.assert_matched_by(chunker.rewrite(chunking).model)


def test_the_search_ends_when_its_effort_is_spent(monkeypatch):
    subject = drawn(image_network, 0)
    everything = Chunker(*subject.sized()).search(NEVER)
    monkeypatch.setattr(candidates, "_MOST_EFFORT", 20_000)
    some = Chunker(*subject.sized()).search(NEVER)
    assert some
    assert some.items() < everything.items()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4 * SWEEP))
@pytest.mark.parametrize("network", [image_network, token_network])
def test_any_policy_gives_the_same_answers(network, seed):
    subject = drawn(network, seed)
    model, sizes = prepared(*subject.sized()) or subject.sized()
    scope, pick = Scope(model.ir.graph, sizes, subject.draft.opset), subject.draft.pick
    for share in (2, 4, 9):
        keep_bytes = max(scope.output_bytes.values()) // share
        policy = Policy(
            keep_bytes,
            keep_bytes // pick(1, 3, 8),
            pick(2, math.inf),
            pick(0.3, 9),
            pick(False, True),
        )
        print(policy)
        subject.assert_matched_by(rewrite(model, scope, policy, plan_loops(scope, policy)).model)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 100 + 6 * SWEEP))
@pytest.mark.parametrize("network", [image_network, token_network])
def test_the_longest_regions_give_the_same_answers(network, seed):
    subject = drawn(network, seed)
    loops = list(forced_loops(*subject.sized(), subject.draft))
    assert loops
    for region, model in loops:
        print(region.direction)
        subject.assert_matched_by(model)
