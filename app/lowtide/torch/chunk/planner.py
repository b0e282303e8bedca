"""Chooses a joint graph's loops under a size policy, starting from its largest tensor.

Each seed takes the widest region that the policy allows and whose trips fit. So a vocabulary head
gets a loop over tokens, and what is left may share one over the batch.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from torch import Tensor, fx

from lowtide.solvers.tiling import SizePolicy, size_classes
from lowtide.torch.chunk.cost import LoopCost
from lowtide.torch.chunk.cuts import Cut, Placement
from lowtide.torch.chunk.regions import Region, cuts_of, grow
from lowtide.torch.chunk.scope import Scope, Value
from lowtide.torch.chunk.stages import Ancestry, Stage, stages_of

_SIZE_CLASSES = 4
_CLASS_RATIO = 2.5

_MOST_RERUNS = 2
"""A region's loops may take this many times its operators' time, before they are cut into trips."""


@dataclass(frozen=True, eq=False)
class Tiling:
    """A stage as a loop."""

    cost: LoopCost
    step: int

    @property
    def trip_bytes(self) -> int:
        return self.cost.trip_bytes(self.step)


@dataclass(frozen=True)
class _Option:
    region: Region
    tilings: Sequence[Tiling]

    @cached_property
    def whole_bytes(self) -> int:
        """The largest tensor that its loops put together from pieces."""
        outputs = (value for it in self.tilings for value in it.cost.stage.outputs)
        return max(map(self.region.scope.size_bytes, filter(self.region.cut, outputs)), default=0)

    @cached_property
    def trip_bytes(self) -> int:
        return max(tiling.trip_bytes for tiling in self.tilings)

    @cached_property
    def plain_seconds(self) -> float:
        return sum(map(self.region.scope.seconds, self.region.members))

    @property
    def added_seconds(self) -> float:
        return sum(it.cost.seconds(it.step) for it in self.tilings) - self.plain_seconds

    @property
    def gains(self) -> bool:
        """Some large value exists only in pieces, and no stage repeats most of the others."""
        region, stages = self.region, [tiling.cost.stage for tiling in self.tilings]
        whole = {value for stage in stages for value in stage.outputs}
        made = (it for node in region.members for it in region.scope.values_of(node))
        has_virtual = any(region.is_large(value) and value not in whole for value in made)
        seconds = sum(region.scope.seconds(node) for stage in stages for node in stage.nodes)
        has_trips = any(it.cost.trips(it.step) > 1 for it in self.tilings)
        return has_virtual and has_trips and seconds <= _MOST_RERUNS * self.plain_seconds


@dataclass(frozen=True)
class _State:
    """The graph once some regions have their loops."""

    scope: Scope
    ancestry: Ancestry
    stages: tuple[Stage, ...] = ()
    taken: frozenset[fx.Node] = frozenset()
    memo: dict[Hashable, tuple[Region, list[LoopCost]]] = field(default_factory=dict)
    """Shared by all states, so that policies which choose alike grow each region once."""

    def grown(self, seed: Value, cut: Cut, keep_bytes: int) -> tuple[Region, list[LoopCost]]:
        if (key := (self.stages, seed, cut, keep_bytes)) not in self.memo:
            region = grow(self.scope, seed, cut, keep_bytes, self.taken)
            stages = stages_of(region, self.ancestry, self.taken)
            self.memo[key] = region, list(map(LoopCost, stages))
        return self.memo[key]

    def after(self, *stages: Stage) -> Self | None:
        """A hoisted loop takes the backward operators that it needs into the forward pass."""
        scope, ancestry, needed = self.scope, self.ancestry, set()
        for stage in stages:
            if (merged := ancestry.merging(stage)) is None:
                return None
            if stage.factor:
                early = ancestry.up_to(stage.sources) | ancestry.among(stage.factor_slice)
                needed = {node for node in scope.backward if early >> scope.position[node] & 1}
            ancestry = merged
        if not needed.isdisjoint(self.taken):
            return None
        taken = self.taken.union(stages[0].region.members, needed)
        return replace(self, ancestry=ancestry, stages=self.stages + stages, taken=taken)


class ChunkPlanner:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._start = _State(scope, Ancestry.of(scope))
        made = (it for each in scope.joint.forward for it in scope.values_of(each.node))
        tensors = (value for value in made if isinstance(scope.tensor(value), Tensor))
        self._seeds = sorted(tensors, key=scope.size_bytes, reverse=True)
        sizes = {*map(scope.size_bytes, self._seeds)}
        self.keep_sizes = size_classes(sizes, _CLASS_RATIO, _SIZE_CLASSES)[1:]
        """The values of `keep_bytes` that are worth a try, falling."""

    def tilings(self, policy: SizePolicy) -> list[Tiling]:
        search = _Search(self._start, policy)
        for seed in self._seeds:
            size = self.scope.size_bytes(seed)
            if size > policy.keep_bytes and seed[0] not in search.state.taken:
                keeps = [it for it in reversed(self.keep_sizes) if policy.keep_bytes <= it < size]
                search.place(seed, keeps)
        return search.tilings


class _Search:
    def __init__(self, state: _State, policy: SizePolicy) -> None:
        self.state = state
        self.tilings: list[Tiling] = []
        self._scope, self._policy = state.scope, policy
        self._refused: set[tuple[Value, Placement, int]] = set()

    def place(self, seed: Value, keep_sizes: Sequence[int]) -> None:
        """Narrower regions are tried only until one fits."""
        seed_bytes, chunk_bytes = self._scope.size_bytes(seed), self._policy.chunk_bytes

        def rank(option: _Option) -> tuple[bool, int, int, int, float]:
            excess_bytes = max(option.trip_bytes - chunk_bytes, 0)
            lowers_little = _CLASS_RATIO * option.whole_bytes > seed_bytes
            keep_bytes = option.region.keep_bytes
            return (
                lowers_little,
                excess_bytes,
                keep_bytes,
                option.whole_bytes,
                option.added_seconds,
            )

        options: list[_Option] = []
        for keep_bytes in keep_sizes:
            options += self._options(seed, keep_bytes)
            if any(rank(option)[:2] == (False, 0) for option in options):
                break
        for option in sorted(options, key=rank):
            if state := self.state.after(*(tiling.cost.stage for tiling in option.tilings)):
                self.state = state
                self.tilings += option.tilings
                return

    def _options(self, seed: Value, keep_bytes: int) -> Iterator[_Option]:
        """A region that is refused is not grown again from each of its other values."""
        for cut in cuts_of(self._scope, seed):
            if (seed, cut, keep_bytes) in self._refused:
                continue
            region, costs = self.state.grown(seed, cut, keep_bytes)
            tilings = [Tiling(it, it.step_within(self._policy.chunk_bytes)) for it in costs]
            if tilings and (option := _Option(tilings[0].cost.stage.region, tilings)).gains:
                yield option
                continue
            for node, split in region.members.items():
                results = enumerate(split.results)
                self._refused.update(((node, at), each, keep_bytes) for at, each in results)
