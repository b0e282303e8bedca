"""Whole networks under many policies. LOWTIDE_SWEEP=20 draws twenty times as many."""

import math

import pytest

from lowtide.passes.chunk.candidates import find_candidates
from tests.passes.chunk.random_graphs import image_network, token_network
from tests.passes.chunk.splitting import SWEEP, Draft, forced_loops, subject_of

_MOST_CHECKED = 6


def drawn(network, seed):
    draft = Draft((11, 24, 17)[seed % 3], seed, dynamic=seed % 2)
    return subject_of(draft, network(draft))


@pytest.mark.parametrize("seed", range(3 * SWEEP))
@pytest.mark.parametrize("network", [image_network, token_network])
def test_every_candidate_gives_the_same_answers(network, seed):
    subject = drawn(network, seed)
    found = find_candidates(*subject.sized(), deadline=math.inf)
    assert found or SWEEP > 1
    for candidate in found[:: len(found) // _MOST_CHECKED + 1]:
        print(candidate.changes)
        subject.assert_matched_by(candidate.model)


@pytest.mark.parametrize("seed", range(100, 100 + 15 * SWEEP))
@pytest.mark.parametrize("network", [image_network, token_network])
def test_the_longest_regions_give_the_same_answers(network, seed):
    subject = drawn(network, seed)
    loops = list(forced_loops(*subject.sized(), subject.draft))
    assert loops
    for region, model in loops:
        print(region.direction)
        subject.assert_matched_by(model)
