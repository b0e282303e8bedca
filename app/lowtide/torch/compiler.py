"""The backend for `torch.compile`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx, nn

from lowtide.contract.errors import BadOption
from lowtide.contract.options import Options, parse_options
from lowtide.contract.wording import suggestion
from lowtide.torch.autocast import BoxedCall, autocast_inlined, with_eager_types
from lowtide.torch.candidates import EAGER, Compiler
from lowtide.torch.checkpoints import mark_regions
from lowtide.torch.decompositions import DECOMPOSITIONS
from lowtide.torch.footprint import Allowance
from lowtide.torch.joint import Unschedulable
from lowtide.torch.partition import split_passes
from lowtide.torch.planner import Planned, Planner, best_plan
from lowtide.torch.private import (
    aot_autograd,
    boxed_nop,
    default_partition,
    donate_no_buffers,
    trace_when_called_uncompiled,
)
from lowtide.torch.solver import Server
from lowtide.torch.step.advice import warn
from lowtide.torch.step.ledger import Ledger
from lowtide.torch.step.origin import Origin, origin_of

# Paid while the user waits for the first step.
_TIME_LIMIT_SECONDS = 10
_OPTIONS = (
    "budget",
    "max_overhead",
    "time_limit",
    "seed",
    "iterations",
    "cores",
    "cache",
    "enable",
    "disable",
)
_FRONTEND_OPTIONS = ("outputs", "dynamic", "fullgraph")

_Compile = Callable[[fx.GraphModule, Sequence[Any], Planner], Callable[..., Any]]
"""Takes Dynamo's graph, its inputs, and the planner of its joint graph."""


class Backend:
    """Made by `backend`. `plans` has an entry for each training graph that was compiled."""

    __name__ = "lowtide"

    def __init__(self, options: Options, server: Server | None, compile_graph: _Compile) -> None:
        self.ledger = Ledger(options)
        self.plans = self.ledger.plans
        self._server = server
        self._compile = compile_graph

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        origin = origin_of(module)
        mark_regions(module)
        with autocast_inlined(module):
            compiled = self._compile(module, inputs, partial(self._plan, origin))
            return self.ledger.recorded(origin, compiled)

    def _plan(
        self, origin: Origin, module: fx.GraphModule, result_count: int, compiler: Compiler
    ) -> Planned | None:
        def search(options: Options, allowance: Allowance | None) -> Planned:
            return best_plan(module, result_count, options, self._server, allowance, compiler)

        try:
            return self.ledger.plan(origin, search)
        except Unschedulable as cause:
            warn(f"A graph will train with nothing recomputed, because {cause}.")
            return None


def backend(
    *,
    compiler: str = "eager",
    server: str | None = None,
    api_key: str | None = None,
    **options: object,
) -> Backend:
    """A backend for `torch.compile` that recomputes activations to fit a memory budget.

    `options` are `budget`, `max_overhead`, `time_limit`, `seed`, `iterations`, `cores`, `cache`,
    `enable` and `disable`, as for `lowtide.optimize`. With `server`, that lowtide service does the
    solving, and is sent only the cost graph. Its key is `api_key`, or else LOWTIDE_API_KEY.

    `compiler` is "eager", for PyTorch's own kernels, or "inductor", for fused ones.
    """
    parsed, compile_graph = _parsed(options), _compiler_named(compiler)
    # Called by DistributedDataParallel or beside a graph break, these would never reach a backend.
    trace_when_called_uncompiled(nn.Sequential.forward, nn.Transformer.forward)
    if server is None:
        if api_key is not None:
            raise BadOption("An api_key is for a server. Give server= too, or leave the key out.")
        return Backend(parsed, None, compile_graph)
    remote = Server(server, api_key)
    remote.connect().close()  # Refuses a malformed address now, not in the first step.
    return Backend(parsed, remote, compile_graph)


def _parsed(options: Mapping[str, object]) -> Options:
    for name in options:
        if name in _FRONTEND_OPTIONS:
            raise BadOption(f"A backend can't take {name}. Pass it to lowtide.torch.compile.")
        if name not in Options.model_fields:
            hint = suggestion(
                name, (*_OPTIONS, *_FRONTEND_OPTIONS, "compiler", "server", "api_key")
            )
            raise BadOption(f"There is no option {name!r}. {hint}")
        if name not in _OPTIONS:
            raise BadOption(f"The option {name} does not apply to PyTorch. Leave it out.")
    parsed = parse_options({"time_limit": _TIME_LIMIT_SECONDS, **options})
    if "pack" in (*parsed.enable, *parsed.disable):
        return parsed
    # PyTorch's allocator places the tensors.
    return parsed.model_copy(update={"disable": (*parsed.disable, "pack")})


def _compiler_named(name: object) -> _Compile:
    if name == "eager":
        return _compile_eagerly
    if name == "inductor":
        # Imported late: Inductor takes seconds to load.
        from lowtide.torch.inductor.compiler import compile_with_inductor

        return compile_with_inductor
    raise BadOption(f"There is no compiler {name!r}. Give compiler='eager' or compiler='inductor'.")


def _compile_eagerly(
    module: fx.GraphModule, inputs: Sequence[Any], planner: Planner
) -> Callable[..., Any]:
    def partition(
        joint: fx.GraphModule, inputs: object, *, num_fwd_outputs: int, **_: object
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        if planned := planner(joint, num_fwd_outputs, EAGER):
            return split_passes(planned.joint, planned.snapshots, planned.plan.schedule)
        return default_partition(joint, inputs, num_fwd_outputs=num_fwd_outputs)

    runner = partial(_runner, torch.get_default_dtype())
    compiler = aot_autograd(
        fw_compiler=runner, partition_fn=partition, decompositions=DECOMPOSITIONS
    )
    return compiler(module, inputs)


def _runner(default_dtype: torch.dtype, module: fx.GraphModule, inputs: list[Any]) -> BoxedCall:
    """Takes its arguments in a list that it empties, so each saved tensor dies at its last use."""
    donate_no_buffers()
    return with_eager_types(module, boxed_nop(module, inputs), default_dtype)
