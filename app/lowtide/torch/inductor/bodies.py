"""Compiles a loop's body, when a trip first runs it.

The first trip's sizes are constants. A size that a later trip changes becomes a symbol, so a
short last trip costs one more compilation, and so does a dynamic shape, whatever values it takes.

The body goes to Inductor as it is. AOTAutograd would turn each sum's update into a product and a
copy, with a temporary as large as the weight.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import SymInt, Tensor, fx

from lowtide.torch import private
from lowtide.torch.autocast import defaulting_to
from lowtide.torch.chunk.cost import ACCUMULATING
from lowtide.torch.chunk.cuts import size_of
from lowtide.torch.fusion import fuse, fusion_within
from lowtide.torch.inductor.barriers import with_barriers
from lowtide.torch.inductor.codegen import compile_as_scheduled
from lowtide.torch.operators import traced

inductor = private.inductor()

# Left to find these by itself, Inductor refuses them wherever the variable CI is set.
for _name in ACCUMULATING.values():
    inductor.make_fallback(getattr(torch.ops.aten, _name).default, warn=False)

_MOST_SIGNATURES = 1024

_Signature = tuple[int, ...]
"""Each argument in turn: a tensor's sizes and strides, or a number."""


@dataclass(frozen=True)
class _Specialization:
    run: Callable[[list[Any]], Any]
    accepts: Callable[[_Signature], bool]
    symbols: Sequence[int]
    """Their places in the signature. Inductor's cache guards only symbols that are arguments."""


class CompiledBody:
    def __init__(self, body: fx.GraphModule) -> None:
        self.specializations: list[_Specialization] = []
        self._body, self._default_dtype = body, torch.get_default_dtype()
        self._chosen: dict[_Signature, _Specialization] = {}
        self._sizes: dict[tuple[int, int], int | None] = {}
        """By argument and axis, the one value seen so far. None once there were two."""

    def __call__(self, *arguments: Tensor | int) -> Any:
        signature = _signature(arguments)
        if (chosen := self._chosen.get(signature)) is None:
            chosen = next((it for it in self.specializations if it.accepts(signature)), None)
            if chosen is None:
                self.specializations.append(chosen := self._compile(arguments))
            if len(self._chosen) < _MOST_SIGNATURES:
                self._chosen[signature] = chosen
        return chosen.run([*(signature[at] for at in chosen.symbols), *arguments])

    @private.uncompiled
    def _compile(self, arguments: Sequence[Tensor | int]) -> _Specialization:
        shapes = inductor.ShapeEnv()
        mode = inductor.FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
        with (
            inductor.compile_lock,
            defaulting_to(self._default_dtype),
            private.tracing(private.TracingContext(mode)),
            inductor.V.set_fake_mode(mode),
            inductor.enable_python_dispatcher(),
        ):
            inputs = [self._stand_in(mode, at, each) for at, each in enumerate(arguments)]
            numbers = _signature(inputs)
            symbols = _places_of_symbols(numbers)
            sizes = [numbers[at] for at in symbols]
            with mode:
                module = _traced(self._body, sizes, inputs)
            module = with_barriers(fuse(module, fusion_within(module.graph)))
            outputs = module.graph.output_node()
            outputs.meta["user_visible_output_idxs"] = list(range(len(outputs.args[0])))  # type: ignore[arg-type]
            run = compile_as_scheduled(module, [*sizes, *inputs], is_inference=True)
        return _Specialization(run, _guard(shapes, numbers), symbols)

    def _stand_in(self, mode: Any, position: int, argument: Tensor | int) -> Tensor | int | SymInt:
        shapes, source = mode.shape_env, inductor.LocalSource(f"argument_{position}")
        sizes = argument.shape if isinstance(argument, Tensor) else [argument]
        kinds = [self._kind((position, axis), size) for axis, size in enumerate(sizes)]
        if not isinstance(argument, Tensor):
            symbol = shapes.create_symbol(argument, source, kinds[0])
            number: int | SymInt = shapes.create_symintnode(symbol, hint=argument, source=source)
            return number
        shape, stride, _ = shapes.create_symbolic_sizes_strides_storage_offset(
            torch.empty_strided(argument.shape, argument.stride(), device="meta"),
            source,
            symbolic_context=inductor.StatelessSymbolicContext(dynamic_sizes=kinds),
        )
        with mode:
            return torch.empty_strided(shape, stride, dtype=argument.dtype, device=argument.device)

    def _kind(self, place: tuple[int, int], size: int) -> object:
        if self._sizes.setdefault(place, size) == size:
            return inductor.DimDynamic.STATIC
        self._sizes[place] = None
        return inductor.DimDynamic.DUCK


def _signature(arguments: Sequence[Any]) -> tuple[Any, ...]:
    parts = ((*it.shape, *it.stride()) if isinstance(it, Tensor) else (it,) for it in arguments)
    return tuple(number for part in parts for number in part)


def _places_of_symbols(numbers: Sequence[int | SymInt]) -> list[int]:
    places = {size_of(number): at for at, number in enumerate(numbers)}
    return [at for size, at in places.items() if isinstance(size, sympy.Symbol)]


def _traced(body: fx.GraphModule, sizes: Sequence[SymInt], inputs: Sequence[Any]) -> fx.GraphModule:
    """A copy that takes `sizes` first, and whose nodes have their results for these inputs."""
    graph, copies, given = fx.Graph(), dict[fx.Node, fx.Node](), iter(inputs)
    for at, size in enumerate(sizes):
        graph.placeholder(f"symbol_{at}").meta["val"] = size
    for original in body.graph.nodes:
        node = copies[original] = graph.node_copy(original, copies.__getitem__)
        args, kwargs = fx.map_arg((node.args, node.kwargs), traced)
        if node.op == "placeholder":
            node.meta["val"] = next(given)
        elif callable(node.target):
            node.meta["val"] = node.target(*args, **kwargs)
    return fx.GraphModule(body, graph)


def _guard(shapes: Any, numbers: Sequence[int | SymInt]) -> Callable[[_Signature], bool]:
    """Holds the constants, and all that tracing and Inductor have assumed of the symbols."""
    constants = {at: it for at, it in enumerate(numbers) if isinstance(it, int)}
    symbolic = [at for at in range(len(numbers)) if at not in constants]
    condition = shapes.produce_guards_expression(
        [numbers[at] for at in symbolic], ignore_static=False
    )

    def accepts(signature: _Signature) -> bool:
        if any(signature[at] != constant for at, constant in constants.items()):
            return False
        given = [signature[at] for at in symbolic]
        return not condition or bool(shapes.evaluate_guards_expression(condition, given))

    return accepts
