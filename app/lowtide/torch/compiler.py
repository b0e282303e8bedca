"""The backend for `torch.compile`."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from lowtide.contract.errors import BadOption
from lowtide.contract.options import Options, parse_options
from lowtide.torch.autocast import BoxedCall, autocast_inlined, with_eager_types
from lowtide.torch.decompositions import DECOMPOSITIONS
from lowtide.torch.joint import Unschedulable
from lowtide.torch.partition import split
from lowtide.torch.planner import Plan, best_plan
from lowtide.torch.private import TracingContext, aot_autograd, boxed_nop, default_partition
from lowtide.torch.solver import Server

# Paid for each graph that is compiled, while the user waits for the first step.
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

_log = logging.getLogger("lowtide.torch")


class BudgetWarning(UserWarning):
    """A graph will train, but in more memory than was asked for."""


class Backend:
    """Made by `backend`. `plans` gains an entry for each training graph that is compiled."""

    __name__ = "lowtide"

    def __init__(self, options: Options, server: Server | None) -> None:
        self.plans: list[Plan] = []
        self._options = options
        self._server = server

    def __call__(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        runner = partial(_runner, torch.get_default_dtype())
        compiler = aot_autograd(
            fw_compiler=runner, partition_fn=self._partition, decompositions=DECOMPOSITIONS
        )
        with autocast_inlined(module):
            return compiler(module, inputs)

    def _partition(
        self,
        module: fx.GraphModule,
        inputs: object,
        *,
        num_fwd_outputs: int,
        **_: object,
    ) -> tuple[fx.GraphModule, fx.GraphModule]:
        try:
            planned = best_plan(module, num_fwd_outputs, self._options, self._server)
        except Unschedulable as cause:
            _warn(f"A graph will train with nothing recomputed, because {cause}.")
            return default_partition(module, inputs, num_fwd_outputs=num_fwd_outputs)
        self.plans.append(plan := planned.plan)
        _log.info("%s", plan)
        if plan.budget_met is False:
            _warn(f"{plan} Raise the budget or time_limit, or use a smaller batch.")
        return split(planned.joint, planned.snapshots, plan.schedule)


def backend(*, server: str | None = None, api_key: str | None = None, **options: object) -> Backend:
    """A backend for `torch.compile` that recomputes activations to fit a memory budget.

    `options` are `budget`, `max_overhead`, `time_limit`, `seed`, `iterations`, `cores`, `cache`,
    `enable` and `disable`, as for `lowtide.optimize`. With `server`, that lowtide service does the
    solving, and is sent only the cost graph. Its key is `api_key`, or else LOWTIDE_API_KEY.
    """
    parsed = _parsed(options)
    if server is None:
        if api_key is not None:
            raise BadOption("An api_key is for a server. Give server= too, or leave the key out.")
        return Backend(parsed, None)
    remote = Server(server, api_key)
    remote.connect().close()  # Refuses a malformed address now, not in the first step.
    return Backend(parsed, remote)


def _parsed(options: Mapping[str, object]) -> Options:
    for name in options:
        if name in Options.model_fields and name not in _OPTIONS:
            raise BadOption(f"The option {name} does not apply to PyTorch. Leave it out.")
    parsed = parse_options({"time_limit": _TIME_LIMIT_SECONDS, **options})
    if "pack" in (*parsed.enable, *parsed.disable):
        return parsed
    # PyTorch's allocator places the tensors.
    return parsed.model_copy(update={"disable": (*parsed.disable, "pack")})


def _runner(default_dtype: torch.dtype, module: fx.GraphModule, inputs: list[Any]) -> BoxedCall:
    """Takes its arguments in a list that it empties, so each saved tensor dies at its last use."""
    context = TracingContext.try_get()
    if context and context.fw_metadata:
        # Nothing here overwrites a saved tensor. Unless told so, PyTorch refuses `retain_graph`.
        context.fw_metadata.bw_donated_idxs = []
    return with_eager_types(module, boxed_nop(module, inputs), default_dtype)


def _warn(message: str) -> None:
    warnings.warn(message, BudgetWarning, stacklevel=2)
