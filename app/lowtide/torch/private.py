"""Every name that lowtide takes from PyTorch's private or experimental modules.

A release of PyTorch may move any of them. That then fails here, on import, and not in a first step.
"""

from typing import TYPE_CHECKING

import torch

try:
    from torch._C import _autocast_supported_devices as autocast_devices
    from torch._C import _DisableAutocast as DisableAutocast
    from torch._C import _is_any_autocast_enabled as is_any_autocast_enabled
    from torch._decomp import get_decompositions
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.backends.debugging import boxed_nop
    from torch._dynamo.eval_frame import remove_from_cache
    from torch._dynamo.exc import BackendCompilerFailed, TorchDynamoException
    from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
    from torch._functorch.partitioners import default_partition
    from torch._guards import TracingContext
    from torch._ops import OpOverload
    from torch.amp.autocast_mode import _enter_autocast as enter_autocast
    from torch.amp.autocast_mode import _exit_autocast as exit_autocast
    from torch.utils._pytree import tree_leaves, tree_map
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    if TYPE_CHECKING or torch.__version__ >= "2.12":
        from torch.fx.experimental.symbolic_shapes import optimization_hint
    else:
        from torch.fx.experimental.symbolic_shapes import size_hint as optimization_hint
except ImportError as missing:
    raise ImportError(
        f"lowtide.torch does not work with PyTorch {torch.__version__}: {missing.msg}. It needs "
        "2.11 or later. If this PyTorch is newer than lowtide, upgrade lowtide or install the "
        "PyTorch release before.",
        name=missing.name,
    ) from None

__all__ = [
    "BackendCompilerFailed",
    "DisableAutocast",
    "InputMutationAOTOutput",
    "OpOverload",
    "PythonReferenceAnalysis",
    "TorchDynamoException",
    "TracingContext",
    "aot_autograd",
    "autocast_devices",
    "boxed_nop",
    "default_partition",
    "enter_autocast",
    "exit_autocast",
    "get_decompositions",
    "is_any_autocast_enabled",
    "optimization_hint",
    "remove_from_cache",
    "schema",
    "sympy_interp",
    "tree_leaves",
    "tree_map",
]


def schema(operator: OpOverload) -> torch.FunctionSchema:
    return operator._schema
