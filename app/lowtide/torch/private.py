"""Every name that lowtide takes from PyTorch's private or experimental modules.

A release of PyTorch may move any of them. That then fails here, on import, and not in a first step.
"""

import logging
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import takewhile
from operator import attrgetter
from traceback import FrameSummary, walk_stack
from types import CodeType, SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from torch import Tensor, fx
from torch.autograd.graph import Node


def _unsupported(missing: ImportError | AttributeError) -> ImportError:
    return ImportError(
        f"lowtide.torch does not work with PyTorch {torch.__version__}: {missing}. It needs "
        "2.11 or later. If this PyTorch is newer than lowtide, upgrade lowtide or install the "
        "PyTorch release before.",
        name=missing.name,
    )


def _require(attributes: Mapping[object, tuple[str, ...]]) -> None:
    """Looks up now the attributes and config flags that are used only while compiling."""
    for owner, names in attributes.items():
        attrgetter(*names)(owner)


try:
    from torch._C import _autocast_supported_devices as autocast_devices
    from torch._C import _DisableAutocast as DisableAutocast
    from torch._C import _is_any_autocast_enabled as is_any_autocast_enabled
    from torch._decomp import get_decompositions
    from torch._dynamo import config as dynamo_config
    from torch._dynamo import convert_frame, trace_rules
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.backends.debugging import boxed_nop
    from torch._dynamo.eval_frame import remove_from_cache
    from torch._dynamo.exc import BackendCompilerFailed, TorchDynamoException
    from torch._dynamo.resume_execution import TORCH_DYNAMO_RESUME_IN_PREFIX
    from torch._dynamo.utils import graph_break_reasons
    from torch._dynamo.variables import SkipFunctionVariable, UserFunctionVariable
    from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
    from torch._functorch._aot_autograd.schemas import ViewAndMutationMeta
    from torch._functorch.partitioners import default_partition
    from torch._guards import TracingContext, tracing
    from torch._higher_order_ops.wrap import tag_activation_checkpoint
    from torch._ops import OpOverload
    from torch.amp.autocast_mode import _enter_autocast as enter_autocast
    from torch.amp.autocast_mode import _exit_autocast as exit_autocast
    from torch.fx.experimental.sym_node import SymNode
    from torch.utils._pytree import tree_leaves, tree_map
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    if TYPE_CHECKING or torch.__version__ >= "2.12":
        from torch.fx.experimental.symbolic_shapes import optimization_hint
    else:
        from torch.fx.experimental.symbolic_shapes import size_hint as optimization_hint

    _require(
        {
            Node: ("_input_metadata",),
            SymNode: ("expr", "has_hint"),
            Tensor: ("_base",),
            TracingContext: ("get", "try_get"),
            ViewAndMutationMeta: ("bw_donated_idxs",),
            torch: (
                "autograd.Variable._execution_engine.queue_callback",
                "ops.aten.t.default._schema",
            ),
            trace_rules: ("get_torch_obj_rule_map.cache_clear", "manual_torch_name_rule_map"),
            dynamo_config: (
                "ignore_logging_functions",
                "nested_graph_breaks",
                "optimize_ddp",
                "recompile_limit",
                "reorderable_logging_functions",
                "skip_fwd_side_effects_in_bwd_under_checkpoint",
            ),
        }
    )
except (ImportError, AttributeError) as missing:
    raise _unsupported(missing) from None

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
    "dynamo_config",
    "enter_autocast",
    "exit_autocast",
    "get_decompositions",
    "is_any_autocast_enabled",
    "optimization_hint",
    "remove_from_cache",
    "schema",
    "sympy_interp",
    "tag_activation_checkpoint",
    "tracing",
    "tree_leaves",
    "tree_map",
]

if torch.__version__ < "2.13":
    # Dynamo tries to put `ignore_logging_functions` into its metrics as JSON, and logs a traceback.
    logging.getLogger("torch._dynamo.metrics_context").addFilter(
        lambda record: not (record.exc_info and record.exc_info[0] is TypeError)
    )

_Function = TypeVar("_Function", bound=Callable[..., object])

_PASSING_MODULES = ("torch._dynamo.", "torch.nn.modules.module", "torch.nn.parallel.distributed")


def schema(operator: OpOverload) -> torch.FunctionSchema:
    return operator._schema


def expression(number: torch.SymInt) -> Any:
    """In sympy's terms."""
    return number.node.expr


def boxed(function: _Function) -> _Function:
    """Tells AOTAutograd that the function takes its arguments in one list, which it may empty."""
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def donated_buffers() -> list[int] | None:
    """The inputs that the backward pass now being compiled may overwrite."""
    context = TracingContext.try_get()
    return context.fw_metadata.bw_donated_idxs if context and context.fw_metadata else None


def donate_no_buffers() -> None:
    """Says that nothing overwrites a saved tensor. Until then, PyTorch refuses `retain_graph`."""
    context = TracingContext.try_get()
    if context and context.fw_metadata:
        context.fw_metadata.bw_donated_idxs = []


@contextmanager
def in_trial(donated: list[int] | None) -> Iterator[None]:
    """For a compilation that is thrown away, and so must leave no guard and no output's strides."""
    mode: Any = TracingContext.get().fake_mode
    context: Any = TracingContext(mode)
    context.fw_metadata = SimpleNamespace(bw_donated_idxs=donated, static_input_indices=[])
    with tracing(context), mode.shape_env.suppress_guards():
        yield


@cache
def trace_when_called_uncompiled(*functions: Callable[..., object]) -> None:
    """Dynamo traces PyTorch's own functions only if it traces their caller. This lifts that rule.

    It holds for the process, and for all functions of the same name in the same file.
    """
    for function in functions:
        name = f"{function.__module__.replace('.', '/')}.py#{function.__name__}"
        trace_rules.manual_torch_name_rule_map[name] = UserFunctionVariable
        remove_from_cache(function)  # Dynamo remembers that it skipped a function.
    trace_rules.get_torch_obj_rule_map.cache_clear()


@cache
def never_trace(*methods: Callable[..., object]) -> None:
    """Each call of these methods of PyTorch's is a graph break in its caller, for the process."""
    for method in methods:
        name = f"{method.__module__}.{method.__qualname__.replace('.', '#')}"
        trace_rules.manual_torch_name_rule_map[name] = SkipFunctionVariable
    trace_rules.get_torch_obj_rule_map.cache_clear()


def uncompiled(function: _Function) -> _Function:
    """`torch.compiler.disable`, with the types that it lacks."""
    return cast(_Function, torch.compiler.disable(function))


def compiling_code() -> CodeType:
    """The function whose frame Dynamo is compiling. Those that it inlined come after it."""
    return TracingContext.get().traced_code[0]


def is_resumed(code: CodeType) -> bool:
    """It is what Dynamo made of the rest of a function, after a graph break."""
    return code.co_name.startswith(TORCH_DYNAMO_RESUME_IN_PREFIX)


def graph_break(module: fx.GraphModule) -> tuple[FrameSummary, str] | None:
    """The line at which Dynamo ended its graph, and why. None if that is at a `return`."""
    ending: Any = module.compile_subgraph_reason
    if not ending.graph_break:
        return None
    code = compiling_code()
    stack = ending.user_stack or [FrameSummary(code.co_filename, code.co_firstlineno, code.co_name)]
    return stack[-1], ending.reason


def graph_break_within(caller: FrameSummary) -> tuple[FrameSummary, str] | None:
    """The latest break that Dynamo met in the function of `caller`, or in one that it calls."""
    for met in reversed(graph_break_reasons):
        if any(
            (it.filename, it.name) == (caller.filename, caller.name) for it in met.user_stack or ()
        ):
            return met.user_stack[-1], met.reason
    return None


def innermost_caller() -> FrameSummary | None:
    """The last frame between `torch.compile`'s wrapper and Dynamo that does more than call on."""
    stack = walk_stack(sys._getframe())
    inside = [*takewhile(lambda each: each[0].f_code.co_name != "compile_wrapper", stack)]
    outside = takewhile(lambda each: each[0].f_globals is not vars(convert_frame), inside[::-1])
    callers = [
        FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in outside
        if not frame.f_globals.get("__name__", "").startswith(_PASSING_MODULES)
    ]
    return callers[-1] if callers else None


def traced_inputs(module: fx.GraphModule) -> list[object]:
    """What Dynamo's graph takes, as tensors without data and symbolic numbers."""
    return [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]


def can_guard(size: object) -> bool:
    """It is dynamic, and not one that the graph must treat as unknown."""
    return isinstance(size, torch.SymInt) and bool(size.node.has_hint())


def guard(holds: object) -> None:
    """The graph that is being compiled will run only where this symbolic condition is as now."""
    bool(holds)


def after_backward(callback: Callable[[], None]) -> None:
    """Calls back when the backward pass that is running ends."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def view_base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def gradient_bytes(node: Node, index: int) -> int:
    """The size of one of the gradients that a node of autograd's takes."""
    taken = node._input_metadata[index]
    return 0 if taken.is_nested_tensor else int(math.prod(taken.shape) * taken.dtype.itemsize)


def saved_tensors(node: Node) -> Iterator[Tensor]:
    """Does not unpack them, which would rerun a checkpoint or fetch what was offloaded."""
    for name in _saved_names(type(node)):
        for saved in tree_leaves(getattr(node, name)):
            if saved is not None and isinstance(saved.data, Tensor):
                yield saved.data


@cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


# ruff: disable[F401]
@cache
def inductor() -> SimpleNamespace:
    """The names that only `compiler="inductor"` needs. They take a second or two to import."""
    try:
        from torch._dispatch.python import enable_python_dispatcher
        from torch._dynamo.convert_frame import compile_lock
        from torch._dynamo.source import LocalSource
        from torch._functorch import config as autograd_config
        from torch._functorch.partitioners import min_cut_rematerialization_partition
        from torch._inductor import config
        from torch._inductor.choices import InductorChoices
        from torch._inductor.compile_fx import compile_fx, compile_fx_inner
        from torch._inductor.custom_graph_pass import CustomPartitionerFn
        from torch._inductor.decomposition import select_decomp_table
        from torch._inductor.graph import GraphLowering
        from torch._inductor.ir import Buffer
        from torch._inductor.lowering import (
            constrain_to_fx_strides,
            make_fallback,
            register_lowering,
        )
        from torch._inductor.virtualized import V
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import (
            DimDynamic,
            ShapeEnv,
            StatelessSymbolicContext,
        )

        _require(
            {
                GraphLowering: ("get_allocation_storage_size", "save_output_code"),
                InductorChoices: ("can_fuse",),
                V: ("set_choices_handler", "set_fake_mode"),
                autograd_config: ("enable_autograd_cache", "enable_remote_autograd_cache"),
                config: (
                    "allow_buffer_reuse",
                    "combo_kernels",
                    "comprehensive_padding",
                    "custom_partitioner_fn",
                    "fx_graph_cache",
                    "fx_graph_remote_cache",
                    "inplace_buffers",
                    "layout_optimization",
                    "reorder_for_compute_comm_overlap",
                    "reorder_for_locality",
                    "reorder_for_peak_memory",
                    "triton.cudagraphs",
                ),
            }
        )
    except (ImportError, AttributeError) as missing:
        raise _unsupported(missing) from None
    return SimpleNamespace(**locals())


# ruff: enable[F401]
