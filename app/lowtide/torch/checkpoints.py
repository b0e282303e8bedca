"""The schedule that a model's own `checkpoint` calls ask for, which competes with the solver's.

It follows eager PyTorch. A checkpointed region saves nothing for its own gradients. It runs again,
as a whole, just before the first of them that needs a value. A region inside another runs once more
for its own gradients. Whatever an operator outside a region needs of it is kept, and so is what a
selective policy saves.

PyTorch tags the nodes to recompute, but names only one of the regions that a node lies in. So the
regions are marked in Dynamo's graph, and tracing hands the marks on to both passes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from torch import fx
from torch.utils.checkpoint import checkpoint

from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import Schedule, listed
from lowtide.torch.joint import Joint, Operator
from lowtide.torch.operators import is_checkpointed, tensors_in, traced
from lowtide.torch.private import tag_activation_checkpoint

Region = tuple[str, ...]
"""A name for each `checkpoint` call around an operator, the outermost first."""

# In a node's metadata: the calls that it was traced in, and for a gradient, its forward node's.
_CALLS, _FORWARD_CALLS = "source_fn_stack", "fwd_source_fn_stack"


def mark_regions(module: fx.GraphModule, region: Region = ()) -> None:
    """Marks each node of Dynamo's graph, and of the graphs that it calls, with its region."""
    marks = [(name, checkpoint) for name in region]
    for node in module.graph.nodes:
        if marks:
            node.meta[_CALLS] = [*marks, *node.meta.get(_CALLS, ())]
        for name, body in _bodies(module, node):
            mark_regions(
                body, (*region, name) if node.target is tag_activation_checkpoint else region
            )


def rerun_as_written(joint: Joint) -> set[fx.Node]:
    """The operators that eager PyTorch runs again, on whatever their operands hold by then."""
    dropped = _Dropped.of(filter(joint.can_rerun, joint.forward))
    return {each.node for reruns in _reruns(joint, dropped).values() for each in reruns}


def schedule_as_written(joint: Joint, graph: CostGraph) -> Schedule:
    """The listed order of the joint graph's cost graph, with the reruns of its checkpoints."""
    may_rerun = {node.name for node in graph.nodes if node.recompute}
    dropped = _Dropped.of(each for each in joint.forward if each.node.name in may_rerun)
    pending = _reruns(joint, dropped)

    def reruns_before(reader: Operator, region: Region | None) -> Iterator[str]:
        for source, _ in dropped.read_by(reader, region):
            for operator in pending.pop(source, ()):
                yield from reruns_before(operator, source)
                yield operator.node.name

    before = {
        each.node.name: list(reruns_before(each, _region(each.node, _FORWARD_CALLS)))
        for each in joint.backward
    }
    return tuple(step for name in listed(graph) for step in (*before.get(name, ()), name))


@dataclass(frozen=True)
class _Dropped:
    """The values that checkpoints don't keep."""

    makers: Mapping[str, Operator]

    @classmethod
    def of(cls, operators: Iterable[Operator]) -> Self:
        """A size is kept, since to find it again would take its tensor."""
        tagged = (each for each in operators if is_checkpointed(each.node))
        return cls(
            {v: each for each in tagged if tensors_in(traced(each.node)) for v in each.makes}
        )

    def read_by(self, reader: Operator, region: Region | None) -> Iterator[tuple[Region, Operator]]:
        """The makers of the values that a reader in `region` gets from a rerun, with its region.

        That is the innermost region around both. A reader of unknown origin counts as the maker's.
        """
        for maker in filter(None, map(self.makers.get, reader.reads)):
            own = _region(maker.node, _CALLS) or ()
            if shared := (own if region is None else _common_prefix(own, region)):
                yield shared, maker


def _reruns(joint: Joint, dropped: _Dropped) -> dict[Region, list[Operator]]:
    """For each region, the operators that its rerun needs, in the forward pass's order."""
    needed_in: defaultdict[fx.Node, set[Region]] = defaultdict(set)

    def need(reader: Operator, region: Region | None) -> None:
        for source, maker in dropped.read_by(reader, region):
            needed_in[maker.node].add(source)

    for operator in joint.backward:
        need(operator, _region(operator.node, _FORWARD_CALLS))
    reruns: dict[Region, list[Operator]] = {}
    for operator in reversed(joint.forward):
        for region in needed_in[operator.node]:
            need(operator, region)
            reruns.setdefault(region, []).insert(0, operator)
    return reruns


def _region(node: fx.Node, key: str) -> Region | None:
    """None for a node that a rewrite made without its metadata."""
    if (calls := node.meta.get(key)) is None:
        return None
    return tuple(name for name, function in calls if function is checkpoint)


def _common_prefix(left: Sequence[str], right: Sequence[str]) -> Region:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(left, right, strict=False))
    return tuple(name for name, _ in pairs)


def _bodies(module: fx.GraphModule, node: fx.Node) -> Iterator[tuple[str, fx.GraphModule]]:
    for name in (str(each.target) for each in node.all_input_nodes if each.op == "get_attr"):
        if isinstance(body := getattr(module, name, None), fx.GraphModule):
            yield name, body
