"""`lowtide.torch.compile`: sets up Dynamo so that a training step is one graph where it can be."""

import logging
import warnings
from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial, wraps
from itertools import count
from types import new_class
from typing import Any, ClassVar, ParamSpec, Protocol, Self, TypeVar, cast, overload

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from lowtide.contract.errors import BadInput, BadOption
from lowtide.torch.compiler import backend
from lowtide.torch.operators import tensors_in
from lowtide.torch.outputs import Name, check_present, parse_outputs, selected
from lowtide.torch.plan import Plan
from lowtide.torch.private import dynamo_config, never_trace, uncompiled

# Past its limit, 8 by default, Dynamo runs a function uncompiled, and so outside any budget.
_RECOMPILE_LIMIT = 64
# Libraries add methods such as `warning_once` to Logger. An error stays a graph break.
_SKIPPED_LOG_METHODS = ("debug", "info", "warn")
_HOOK_REGISTRARS = [
    method for name, method in vars(nn.Module).items() if fnmatch(name, "register_*_hook")
]

_Module = TypeVar("_Module", bound=nn.Module)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result", covariant=True)

_serial_numbers = count()


class CompiledFunction(Protocol[_Arguments, _Result]):
    plans: list[Plan]

    def __call__(self, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result: ...


@overload
def compile(model: _Module, /, **options: Any) -> _Module: ...
@overload
def compile(
    model: Callable[_Arguments, _Result], /, **options: Any
) -> CompiledFunction[_Arguments, _Result]: ...
@overload
def compile(model: None = None, /, **options: Any) -> Callable[[Any], Any]: ...
def compile(model: Any = None, /, **options: Any) -> Any:
    """A module or a function that trains as `model` does, within a memory budget.

    A module shares all its state with `model`, and is an instance of its class. The result's
    `plans` has a plan for each graph. Calls without gradients run uncompiled.

    `outputs` names the outputs that training calls keep, such as `["loss"]`. The others are None.
    `dynamic` and `fullgraph` go to `torch.compile`, and all other options to `backend`.
    """
    settings = _parsed(**options)
    if model is None:
        backend(**settings.backend_options)  # Refuses bad options at the decorator's own line.
        return partial(compile, **options)
    if not callable(model) or isinstance(model, type):
        raise BadInput(f"{model!r:.80} can't be compiled. Pass a module or a function.")
    if isinstance(model, nn.Module):
        return _compiled_module(model, settings)
    return _compiled_function(model, settings)


@dataclass(frozen=True)
class _Settings:
    outputs: tuple[Name, ...] | None
    dynamic: bool | None
    fullgraph: bool
    backend_options: dict[str, Any]


def _parsed(
    outputs: object = None, dynamic: bool | None = None, fullgraph: bool = False, **options: Any
) -> _Settings:
    if not isinstance(dynamic, bool | None) or not isinstance(fullgraph, bool):
        raise BadOption("The options dynamic and fullgraph are each True or False.")
    kept = None if outputs is None else parse_outputs(outputs)
    return _Settings(kept, dynamic, fullgraph, options)


class _Calls:
    """The calls of one compiled module or function."""

    def __init__(self, function: Callable[..., Any], settings: _Settings) -> None:
        self.settings = settings
        self.backend = backend(**settings.backend_options)
        # These break the graph anyway. A nested break inside one loses the module's dict of hooks.
        never_trace(*_HOOK_REGISTRARS)
        self._function = function
        self._traced = torch.compile(
            _root_frame(function),
            backend=self.backend,
            dynamic=settings.dynamic,
            fullgraph=settings.fullgraph,
        )

    @uncompiled  # An enclosing `torch.compile` would take the step to its own backend.
    def run(self, owner: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not torch.is_grad_enabled():
            return self._function(*args, **kwargs)
        is_evaluating = isinstance(owner, nn.Module) and not owner.training
        kept = None if is_evaluating else self.settings.outputs
        with dynamo_config.patch(one_graph_settings()):
            result, present = self._traced(kept, args, kwargs)
        check_present(kept or (), present)
        self.backend.ledger.tape.note_uncompiled(tensors_in(result))
        return result


def _root_frame(function: Callable[..., Any]) -> Callable[..., Any]:
    def step(kept: tuple[Name, ...] | None, args: Any, kwargs: Any) -> tuple[Any, list[Name]]:
        result = function(*args, **kwargs)
        return (result, []) if kept is None else selected(result, kept)

    # Dynamo counts recompiles by code object, and remembers by its name which sizes have varied.
    step.__code__ = step.__code__.replace(co_name=f"step_{next(_serial_numbers)}")
    return step


def one_graph_settings() -> dict[str, object]:
    methods = vars(logging.Logger).items()
    logs = {method for name, method in methods if name.startswith(_SKIPPED_LOG_METHODS)}
    reordered = {*dynamo_config.reorderable_logging_functions, warnings.warn}
    return {
        "optimize_ddp": False,
        # Otherwise a function with a break inside ends a graph too, with all that it returns.
        # Dynamo's own tests run with this since 2.13.
        "nested_graph_breaks": torch.__version__ >= "2.13",
        "ignore_logging_functions": {*dynamo_config.ignore_logging_functions, *logs},
        "reorderable_logging_functions": reordered,
        # A side effect in a checkpoint, as in Hugging Face's layers, happens once and is no break.
        "skip_fwd_side_effects_in_bwd_under_checkpoint": True,
        "recompile_limit": max(dynamo_config.recompile_limit, _RECOMPILE_LIMIT),
    }


def _compiled_function(function: Callable[..., Any], settings: _Settings) -> Callable[..., Any]:
    calls = _Calls(function, settings)

    @wraps(function, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        return calls.run(getattr(function, "__self__", None), args, kwargs)

    compiled.plans = calls.backend.plans  # type: ignore[attr-defined]
    return compiled


class _CompiledModule:
    """Mixed into a module's own class.

    A wrapper would not do: trainers look at a model's class for its signature, its name and how to
    save it, and would find a wrapper's prefix in every key of its state.
    """

    _lowtide_calls: ClassVar[_Calls]
    _lowtide_base: ClassVar[type[nn.Module]]

    @property
    def plans(self) -> list[Plan]:
        return self._lowtide_calls.backend.plans

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._lowtide_calls.run(self, (self, *args), kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """The copy has plans of its own. Its state may refer to it, so it is in `memo` first."""
        twin = memo[id(self)] = object.__new__(self._lowtide_base)
        twin.__dict__ = deepcopy(_sharing(self, self._lowtide_base), memo).__dict__
        twin.__class__ = _compiled_class(twin, self._lowtide_calls.settings)
        return cast(Self, twin)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Pickles the plain module, so that the file holds no API key and loads without lowtide."""
        return copy, (_sharing(self, self._lowtide_base),)


def _compiled_module(module: nn.Module, settings: _Settings) -> nn.Module:
    return _sharing(module, _compiled_class(module, settings))


def _compiled_class(module: nn.Module, settings: _Settings) -> type[nn.Module]:
    base = module._lowtide_base if isinstance(module, _CompiledModule) else type(module)
    members: dict[str, object] = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "_lowtide_base": base,
    }
    if isinstance(module, DistributedDataParallel):
        # Dynamo can't trace the wrapper, so the outputs must be dropped inside it.
        inner = cast(_CompiledModule, _compiled_module(module.module, settings))
        members |= {
            "__call__": base.__call__,
            "module": property(lambda _: inner),
            "_lowtide_calls": inner._lowtide_calls,
        }
    else:
        members["_lowtide_calls"] = _Calls(base.__call__, settings)
    return new_class(base.__name__, (_CompiledModule, base), exec_body=lambda n: n.update(members))


def _sharing(module: object, kind: type[nn.Module]) -> nn.Module:
    """An instance of `kind` whose attributes are `module`'s, now and after either is changed."""
    twin = object.__new__(kind)
    object.__setattr__(twin, "__dict__", module.__dict__)
    return twin
