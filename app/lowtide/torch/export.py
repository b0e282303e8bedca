"""A model's training step as a cost graph."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import fx

from lowtide.contract.errors import BadInput
from lowtide.graph.costs import CostGraph
from lowtide.graph.formats.cost_json import cost_document
from lowtide.torch.autocast import autocast_inlined
from lowtide.torch.canonical import canonicalized
from lowtide.torch.checkpoints import mark_regions
from lowtide.torch.decompositions import DECOMPOSITIONS
from lowtide.torch.frontend import one_graph_settings
from lowtide.torch.joint import Unschedulable, read_joint
from lowtide.torch.lowering import lower
from lowtide.torch.private import (
    BackendCompilerFailed,
    TorchDynamoException,
    aot_autograd,
    dynamo_config,
    remove_from_cache,
)
from lowtide.torch.snapshots import plan_snapshots

_NO_GRADIENTS = (
    "No output of the model needs a gradient, so it has no training step. "
    "Pass a model with trainable parameters."
)


class _Traced(Exception):
    """Ends the compilation once the graph is known, so that the model never runs."""

    def __init__(self, graph: CostGraph) -> None:
        self.graph = graph


def cost_graph(
    model: Callable[..., object], /, *inputs: object, **keywords: object
) -> dict[str, Any]:
    """The cost graph of `model(*inputs, **keywords)` and its backward pass, ready for `json.dump`.

    The model is traced, not run: it needs no memory for activations, and its buffers stay as
    they are.
    """

    def step() -> object:
        return model(*inputs, **keywords)

    try:
        with torch.enable_grad(), dynamo_config.patch(one_graph_settings()):
            torch.compile(step, backend=_trace, fullgraph=True, dynamic=False)()
    except BackendCompilerFailed as failure:
        match failure.inner_exception:
            case _Traced(graph=graph):
                return cost_document(graph)
            case BadInput() as fault:
                raise fault from None
            case Unschedulable() as cause:
                raise BadInput(f"The model has no cost graph, because {cause}.") from None
        raise
    except TorchDynamoException as cause:
        raise BadInput(
            f"PyTorch can't trace the model as one graph: {str(cause).splitlines()[0]}. Check the "
            "inputs, and remove graph breaks or export the parts between them."
        ) from cause
    finally:
        remove_from_cache(step)
    raise BadInput(_NO_GRADIENTS)


def _trace(module: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    mark_regions(module)
    with autocast_inlined(module):
        return aot_autograd(
            fw_compiler=_refuse, partition_fn=_capture, decompositions=DECOMPOSITIONS
        )(module, inputs)


def _capture(module: fx.GraphModule, _: object, *, num_fwd_outputs: int, **__: object) -> NoReturn:
    joint = read_joint(canonicalized(module), num_fwd_outputs)
    raise _Traced(lower(joint, plan_snapshots(joint)))


def _refuse(*_: object) -> NoReturn:
    raise BadInput(_NO_GRADIENTS)
