"""Runs a function's joint graph, with and without loops, beside autograd."""

from dataclasses import dataclass

from tests.torch.models import torch

# isort: split
from torch._functorch.aot_autograd import aot_function

from lowtide.torch.canonical import canonicalized
from lowtide.torch.chunk.cost import LoopCost
from lowtide.torch.chunk.planner import Tiling
from lowtide.torch.chunk.regions import cuts_of, grow
from lowtide.torch.chunk.rewrite import with_loops
from lowtide.torch.chunk.scope import Scope
from lowtide.torch.chunk.stages import Ancestry, stages_of
from lowtide.torch.decompositions import DECOMPOSITIONS
from lowtide.torch.joint import read_joint
from lowtide.torch.snapshots import plan_snapshots


class Captured(Exception):
    pass


@dataclass
class Traced:
    scope: Scope
    arguments: list
    expected: list

    def assert_matches_autograd(self, tilings=()):
        """Also that nothing of the forward pass waits for a tangent."""
        module = with_loops(self.scope, tilings)
        torch.manual_seed(1)
        torch.testing.assert_close(list(module(*self.arguments)), self.expected, equal_nan=True)
        joint = read_joint(module, 1)
        read = {name for operator in joint.forward for name in operator.reads}
        assert read.isdisjoint(tangent.name for tangent in joint.tangents)

    def every_region(self, keep_bytes=0, step=2):
        """The loops of each region that some value and some axis lead to."""
        scope, seen = self.scope, set()
        ancestry = Ancestry.of(scope)
        for seed in (it for each in scope.joint.forward for it in scope.values_of(each.node)):
            for cut in cuts_of(scope, seed):
                region = grow(scope, seed, cut, keep_bytes, ())
                if (key := frozenset(region.members.items())) not in seen:
                    seen.add(key)
                    yield [Tiling(LoopCost(it), step) for it in stages_of(region, ancestry, ())]


def trace(function, *inputs, decompositions=DECOMPOSITIONS):
    """Each float input is trained. The function gives one tensor."""

    def capture(module, *_, **__):
        raise Captured(module)

    inputs = [each.requires_grad_(each.is_floating_point()) for each in inputs]
    try:
        aot_function(function, None, partition_fn=capture, decompositions=decompositions)(*inputs)
    except Captured as captured:
        joint = read_joint(canonicalized(captured.args[0]), 1)
    torch.manual_seed(1)
    result = function(*inputs)
    result.backward(tangent := torch.randn_like(result))
    arguments = [*(each.detach() for each in inputs), tangent]
    expected = [result.detach(), *(each.grad for each in inputs)]
    return Traced(Scope(joint, plan_snapshots(joint)), arguments, expected)
