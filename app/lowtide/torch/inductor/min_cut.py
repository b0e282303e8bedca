"""Inductor's own partition, which competes with the schedule.

It runs as Inductor would run it: with no barriers, and with kernels that overwrite their operands.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from torch import fx

from lowtide.torch.call import is_tensor
from lowtide.torch.candidates import Rival
from lowtide.torch.costs import seconds
from lowtide.torch.footprint import Footprint
from lowtide.torch.fusion import fuse, fusion_within
from lowtide.torch.inductor.dry_run import generated_footprint
from lowtide.torch.inductor.liveness import Step, bases, bytes_of, owned_by_backward, steps_of
from lowtide.torch.joint import Joint, value_name
from lowtide.torch.operators import traced, view_chain
from lowtide.torch.private import tree_leaves
from lowtide.torch.scratch import scratch_bytes
from lowtide.torch.snapshots import Snapshots, snapshot, widest


@dataclass(frozen=True)
class MinCut:
    forward: fx.GraphModule
    backward: fx.GraphModule
    result_count: int

    def with_snapshots(self, joint: Joint, snapshots: Snapshots) -> Self:
        """It, too, reruns operators, and may save for them what the caller is free to change."""
        saved = {value_name(widest(node)) for node in joint.saved}

        def may_change(chain: Sequence[fx.Node]) -> bool:
            is_exposed = chain[-1].name in exposed
            return is_exposed and saved.isdisjoint(map(value_name, chain))

        results = tree_leaves(self.forward.graph.output_node().args)[: self.result_count]
        exposed = {node.name for node in (*joint.inputs, *bases(results))}
        copy_saved(self.forward, self.result_count, may_change, snapshots.whole_storage)
        return self

    def as_rival(self, hide_python: Callable[[fx.GraphModule], None]) -> Rival:
        """The guess leaves out all that a kernel could write over an operand, and scratch space."""
        forward, backward = (
            fuse(it, fusion_within(it.graph)).graph for it in (self.forward, self.backward)
        )
        inputs = forward.find_nodes(op="placeholder")
        outputs = bases(tree_leaves(forward.output_node().args))
        owned = owned_by_backward(forward, backward, self.result_count)
        early, late = steps_of(forward), steps_of(backward, owned)
        guess = Footprint(
            forward_bytes=_least_peak_bytes(early),
            held_bytes=bytes_of(base for base in outputs if base not in inputs),
            backward_bytes=_least_peak_bytes(late),
        )

        def find_footprint() -> Footprint:
            hide_python(self.forward)
            return generated_footprint(self.forward, self.backward, self.result_count)

        return Rival(guess, sum(seconds(step.node) for step in (*early, *late)), find_footprint)


def copy_saved(
    forward: fx.GraphModule,
    result_count: int,
    may_change: Callable[[Sequence[fx.Node]], bool],
    whole_storage: bool,
) -> None:
    """Saves a snapshot in place of each tensor whose chain of views `may_change`."""
    graph, output = forward.graph, forward.graph.output_node()
    inputs, outputs = graph.find_nodes(op="placeholder"), tree_leaves(output.args)
    for at, node in enumerate(outputs[result_count:], result_count):
        if is_tensor(node) and may_change(view_chain(node)):
            with graph.inserting_after(max(node, inputs[-1])):
                outputs[at] = graph.call_function(snapshot, (node, whole_storage))
            outputs[at].meta = node.meta | {"val": traced(node).detach()}
    output.args = (tuple(outputs),)


def _least_peak_bytes(steps: Sequence[Step]) -> int:
    kept = (step.live_bytes - bytes_of(step.makes) - scratch_bytes(step.node) for step in steps)
    return max(kept, default=0)
