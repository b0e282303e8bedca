from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.contract.errors import StrategyConflict
from lowtide.contract.options import parse_options
from lowtide.contract.passes import BATCH_STATISTICS, PASSES, PassInfo
from lowtide.pipeline.strategy import Traits, best_chain, compile_strategy

NAMES = "abcdef"
some_names = st.sets(st.sampled_from(NAMES))


@st.composite
def catalogues(draw):
    return [
        PassInfo(
            name=name,
            summary="",
            followers=tuple(set(NAMES) - draw(some_names)),
            needs=tuple(draw(st.sets(st.sampled_from(NAMES), max_size=1))),
        )
        for name in NAMES[: draw(st.integers(0, len(NAMES)))]
    ]


def by_brute_force(passes, asked):
    def is_valid(chain):
        names = {info.name for info in chain}
        follows = all(later.name in earlier.followers for earlier, later in combinations(chain, 2))
        return follows and all(need in names for info in chain for need in info.needs)

    chains = (chain for n in range(len(passes) + 1) for chain in permutations(passes, n))
    names = ([info.name for info in chain] for chain in chains if is_valid(chain))
    return min(names, key=lambda chain: (-len(asked & set(chain)), -len(chain), chain))


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(catalogues(), some_names)
def test_the_chain_is_the_one_that_brute_force_finds(passes, asked):
    assert [info.name for info in best_chain(passes, asked)] == by_brute_force(passes, asked)


def test_neighbours_that_agree_are_not_enough():
    passes = [PassInfo(name=a, summary="", followers=(b,)) for a, b in ("ab", "bc", "cd")]
    assert [info.name for info in best_chain(passes, {"c"})] == ["b", "c"]


def test_the_catalogue_lists_each_pass_before_its_followers():
    names = list(PASSES)
    for place, info in enumerate(PASSES.values()):
        assert set(info.followers) <= set(names[place + 1 :])
        assert set(info.needs) <= set(names)


def compiled(kind="onnx", operators=(), **options):
    return compile_strategy(Traits(kind, operators), parse_options(options))


@pytest.mark.parametrize(
    ("options", "chain"),
    [
        ({}, "simplify widen chunk release order recompute pin pack"),
        ({"target": "arena"}, "simplify chunk fuse order recompute in_place pack"),
        ({"target": "arena", "enable": "pool"}, "simplify chunk fuse order recompute pool"),
        ({"target": "arena", "disable": "pack"}, "simplify chunk fuse order recompute pool"),
        ({"stages": 2, "disable": "simplify"}, "widen chunk order recompute pin pack stages"),
        (
            {"gradient": "y", "precision": "fp16", "accumulate": 2, "disable": "simplify,release"},
            "gradient accumulate precision chunk order recompute pin pack",
        ),
        ({"kind": "cost_graph"}, "order recompute pack"),
        ({"kind": "buffers", "enable": "pool,pack"}, "pack"),
    ],
)
def test_the_chain_and_a_reason_for_every_other_pass(options, chain):
    strategy = compiled(**options)
    assert strategy.applied == chain.split()
    assert sorted([*strategy.applied, *(each.name for each in strategy.disabled)]) == sorted(PASSES)
    kept = {name: value for name, value in options.items() if name not in ("enable", "disable")}
    assert compiled(**kept, strategy=strategy.model_dump()).applied == strategy.applied
    left_out = [each.name for each in strategy.disabled]
    assert compiled(**kept, enable=strategy.applied, disable=left_out).applied == strategy.applied


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"accumulate": 2}, "accumulate.*needs the gradient"),
        ({"gradient": "y", "accumulate": 2, "stages": 2}, "stages.*accumulate pass excludes"),
        ({"gradient": "y", "accumulate": 2, "operators": [BATCH_STATISTICS]}, "BatchNormalization"),
        ({"kind": "cost_graph", "precision": "fp16"}, "precision.*needs an ONNX model"),
        ({"gradient": "y", "disable": "gradient"}, "gradient.*disable option"),
        ({"enable": "stages"}, "only with the option stages"),
    ],
)
def test_a_transform_that_cannot_be_had_names_the_conflict(options, named):
    with pytest.raises(StrategyConflict, match=named):
        compiled(**options)
