"""Compiles Dynamo's graph with Inductor, around a partition that lowtide plans."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any
from uuid import uuid4

import torch
from torch import fx

from lowtide.torch import private
from lowtide.torch.autocast import BoxedCall, defaulting_to
from lowtide.torch.candidates import Compiler
from lowtide.torch.chunk.loop import Loop
from lowtide.torch.decompositions import REDUCTIONS
from lowtide.torch.fusion import fusion_of
from lowtide.torch.generators import generator_state, replay
from lowtide.torch.inductor.barriers import with_barriers
from lowtide.torch.inductor.bodies import CompiledBody
from lowtide.torch.inductor.codegen import compile_as_scheduled
from lowtide.torch.inductor.liveness import owned_by_backward
from lowtide.torch.inductor.min_cut import MinCut, copy_saved
from lowtide.torch.inductor.mutations import Functional
from lowtide.torch.inductor.opaque import Callee, make_opaque
from lowtide.torch.joint import Unschedulable, read_joint
from lowtide.torch.operators import Composite, is_replayable
from lowtide.torch.partition import split_passes
from lowtide.torch.planner import Planned, Planner
from lowtide.torch.snapshots import plan_snapshots, snapshot

inductor = private.inductor()

_Passes = tuple[fx.GraphModule, fx.GraphModule]


def compile_with_inductor(
    module: fx.GraphModule, inputs: Sequence[Any], planner: Planner
) -> Callable[..., Any]:
    """AOTAutograd's cache would skip the planner. Inductor's own is keyed by the planned graphs."""
    compilation = _Compilation(planner)
    with (
        inductor.autograd_config.patch(
            enable_autograd_cache=False, enable_remote_autograd_cache=False
        ),
        inductor.config.patch(custom_partitioner_fn=compilation),
    ):
        compiled: Callable[..., Any] = inductor.compile_fx(
            module,
            inputs,
            inner_compile=compilation.compile_pass,
            decompositions=inductor.select_decomp_table() | REDUCTIONS,
        )
    return compiled


class _Compilation(inductor.CustomPartitionerFn):  # type: ignore[misc,name-defined]
    """Partitions one joint graph, and later compiles each of its passes."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._default_dtype = torch.get_default_dtype()
        self._is_scheduled = False
        self._callees: list[Callee] = []

    def uuid(self) -> str:
        """No cache may take one plan for another."""
        return uuid4().hex

    def __call__(
        self, module: fx.GraphModule, inputs: object, *, num_fwd_outputs: int, **settings: Any
    ) -> _Passes:
        functional = Functional.of(module)
        result_count = num_fwd_outputs + len(functional.writes)
        forward, backward = inductor.min_cut_rematerialization_partition(
            module, inputs, num_fwd_outputs=num_fwd_outputs, **settings
        )
        own = MinCut(forward, backward, num_fwd_outputs)
        try:
            joint = read_joint(functional.module, result_count)
        except Unschedulable:
            rival = None
        else:
            rival = own.with_snapshots(joint, plan_snapshots(joint)).as_rival(self._hide_python)
        planned = self._planner(functional.module, result_count, Compiler(fusion_of, rival))
        if planned and planned.plan.schedule:
            self._is_scheduled = True
            passes = _scheduled(planned, functional, num_fwd_outputs)
        else:
            passes = own.forward, own.backward
        for each in passes:
            self._hide_python(each)
        return passes

    def compile_pass(
        self, module: fx.GraphModule, inputs: Sequence[Any], **settings: Any
    ) -> BoxedCall:
        """The backward pass is compiled when it first runs, whatever the caller's state then."""
        if self._is_scheduled:
            private.donate_no_buffers()
        # Inductor's cache would serve code that overwrites saved tensors to a retained graph.
        donated = private.donated_buffers() if settings.get("is_backward") else None
        tag = f"{torch.compiler.config.cache_key_tag}, donating {donated}"
        # Neither this nor the partitioner bears on the code, and each would spoil the cache's key.
        settings.pop("get_decomp_fn", None)
        generate = compile_as_scheduled if self._is_scheduled else inductor.compile_fx_inner
        with (
            inductor.config.patch(custom_partitioner_fn=None),
            torch.compiler.config.patch(cache_key_tag=tag),  # type: ignore[attr-defined]
            defaulting_to(self._default_dtype),
            private.DisableAutocast(),
        ):
            return _Pass(generate(module, inputs, **settings), self._callees)

    def _hide_python(self, module: fx.GraphModule) -> None:
        """A draw that is replayed is first made by the very kernel that the replay calls."""
        nodes = list(module.graph.nodes)
        random = [node for node in nodes if node.target is generator_state or is_replayable(node)]
        draws = {draw for before, draw in pairwise(random) if before.target is generator_state}
        loops = {node.target for node in nodes if isinstance(node.target, Loop)}
        for loop in loops:
            if isinstance(loop.body, fx.GraphModule):
                loop.body = CompiledBody(loop.body)
        for node in nodes:
            is_python = node.target in (snapshot, generator_state, replay)
            if callable(node.target) and (
                is_python or node in draws or isinstance(node.target, Composite)
            ):
                self._callees.append(make_opaque(node))
        module.recompile()


class _Pass:
    """A compiled pass, which runs in the types that it was traced in."""

    def __init__(self, run: BoxedCall, callees: Sequence[Callee]) -> None:
        self._run, self._callees = run, callees
        self._boxed_call = True

    def __call__(self, arguments: list[Any]) -> Any:
        with private.DisableAutocast():
            return self._run(arguments)


def _scheduled(planned: Planned, functional: Functional, result_count: int) -> _Passes:
    forward, backward = split_passes(planned.joint, planned.snapshots, planned.plan.schedule)
    functional.write_back(forward)
    # No version counter notices a write that the graph makes itself.
    written = {write.all_input_nodes[0].name for write in functional.writes}
    owned = owned_by_backward(forward.graph, backward.graph, result_count)
    whole_storage = planned.snapshots.whole_storage
    copy_saved(forward, result_count, lambda chain: chain[-1].name in written, whole_storage)
    return with_barriers(forward), with_barriers(backward, owned)
