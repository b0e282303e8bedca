"""Finds the memory that a partition takes when Inductor is left to itself.

That depends on what it stores, reorders, overwrites and lays out anew, and can be thrice what the
fusion model predicts. So Inductor writes each pass's code, compiles none of it, and the Python that
would call the kernels is read for its allocations.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, fx

from lowtide.torch import private
from lowtide.torch.call import is_tensor
from lowtide.torch.footprint import Footprint
from lowtide.torch.inductor.barriers import STORE
from lowtide.torch.operators import concrete, family, size_bytes, traced
from lowtide.torch.scratch import scratch_bytes

inductor = private.inductor()

_SETTINGS = {
    "custom_partitioner_fn": None,
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "triton.cudagraphs": False,
}
_CONVOLUTIONS = (torch.ops.aten.convolution, torch.ops.aten.convolution_backward)


@dataclass(frozen=True, eq=False)
class _Storage:
    size_bytes: int


_Held = frozenset[_Storage]
"""What a variable keeps alive. The caller's tensors count as nothing."""


def generated_footprint(
    forward: fx.GraphModule, backward: fx.GraphModule, result_count: int
) -> Footprint:
    inputs = [traced(node) for node in forward.graph.find_nodes(op="placeholder")]
    early = _Wrapper.of(forward, inputs, visible_count=result_count)
    early.run({})
    results = _Held().union(*early.returned[:result_count])

    # The backward pass takes numbers, the saved tensors as they were laid out, and tangents.
    placeholders = backward.graph.find_nodes(op="placeholder")
    tensors = list(filter(is_tensor, placeholders))
    outputs = private.tree_leaves(forward.graph.output_node().args)
    places = [at for at in range(result_count, len(outputs)) if is_tensor(outputs[at])]
    saved = dict(zip(tensors, places, strict=False))
    given = {node: early.returned[at] for node, at in saved.items()}
    relaid = {node: early.laid_out(at, traced(node)) for node, at in saved.items()}
    owned = {node for node, held in given.items() if held and not held & results}
    late = _Wrapper.of(
        backward,
        [relaid.get(node, traced(node)) for node in placeholders],
        visible_count=len(private.tree_leaves(backward.graph.output_node().args)),
        donated=[at for at, node in enumerate(placeholders) if node in owned],
    )
    late.has_channels_last = early.has_channels_last
    late.run({node.name: held - results for node, held in given.items()})
    tangents_bytes = size_bytes([traced(node) for node in tensors if node not in saved])
    return Footprint(
        forward_bytes=early.peak_bytes,
        held_bytes=_bytes(early.returned),
        backward_bytes=_bytes([results]) + tangents_bytes + late.peak_bytes,
    )


class _Written(BaseException):
    """Stops Inductor before it compiles. It would report an `Exception` as its own failure."""


def _stop(code: str) -> None:
    raise _Written(inductor.V.graph, code)


class _Wrapper:
    """The code that allocates a pass's buffers and calls its kernels."""

    def __init__(self, lowering: Any, code: str) -> None:
        self.peak_bytes = 0
        self.returned: list[_Held] = []
        self.has_channels_last: bool = lowering.layout_opt
        self._lowering = lowering
        functions = (it for it in ast.walk(ast.parse(code)) if isinstance(it, ast.FunctionDef))
        self._body = next(it.body for it in functions if it.name == "call")
        self._variables: dict[str, _Held] = {}
        self._parts: dict[str, _Storage] = {}

    @classmethod
    def of(
        cls,
        module: fx.GraphModule,
        inputs: Sequence[Any],
        visible_count: int,
        donated: list[int] | None = None,
    ) -> "_Wrapper":
        """Only a backward pass has `donated` inputs. Visible outputs keep their traced layout."""
        graph = fx.Graph()
        outputs = private.tree_leaves(graph.graph_copy(module.graph, {}))
        # Inductor would run a graph without calls as it is.
        graph.call_function(STORE, ([],)).meta["val"] = None
        returned = graph.output(tuple(outputs))
        returned.meta["user_visible_output_idxs"] = list(range(visible_count))
        with (
            private.in_trial(donated),
            patch.object(inductor.GraphLowering, "save_output_code", _stop),
            inductor.config.patch(_SETTINGS),
        ):
            try:
                inductor.compile_fx_inner(
                    fx.GraphModule(module, graph), inputs, is_backward=donated is not None
                )
            except _Written as written:
                return cls(*written.args)
        raise AssertionError("Inductor wrote no code.")

    def run(self, arguments: dict[str, _Held]) -> None:
        self._variables = arguments
        self.peak_bytes = _bytes(arguments.values())
        for statement in _flattened(self._body):
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    self._assign(name, value)
                case ast.Delete(targets=targets):
                    for target in targets:
                        self._variables.pop(ast.unparse(target), None)
                case ast.Return(value=ast.Tuple(elts=values)):
                    self.returned = [self._behind(value) or _Held() for value in values]

    def laid_out(self, position: int, tensor: Tensor) -> Tensor:
        """The output with the strides that it gets, which is how AOTAutograd hands it on."""
        stride = self._lowering.graph_outputs[position].maybe_get_stride()
        if stride is None or not all(isinstance(it, int) or it.is_number for it in stride):
            return tensor
        return tensor.new_empty_strided(tensor.shape, [int(it) for it in stride])

    def _assign(self, name: str, value: ast.expr) -> None:
        buffer, scratch = self._lowering.name_to_buffer.get(name), 0
        if name in self._parts:
            self._variables[name] = _Held([self._parts.pop(name)])
        elif (held := self._behind(value)) is not None:
            self._variables[name] = held
        elif buffer is not None:
            parts = private.tree_leaves(getattr(buffer, "outputs", None) or buffer)
            made = {it.get_name(): self._storage(it) for it in parts if _is_buffer(it)}
            self._variables[name] = _Held(made.values())
            self._parts |= {part: storage for part, storage in made.items() if part != name}
            scratch = self._scratch_bytes(getattr(buffer, "fx_node", None))
        self.peak_bytes = max(self.peak_bytes, _bytes(self._variables.values()) + scratch)

    def _behind(self, value: ast.expr) -> _Held | None:
        """None unless the expression is a variable, or a view of one."""
        match value:
            case ast.Name(id=name):
                return self._variables.get(name, _Held())
            case ast.Call(func=ast.Name(id="reinterpret_tensor"), args=[base, *_]):
                return self._behind(base)
        return None

    def _storage(self, buffer: Any) -> _Storage:
        elements = self._lowering.get_allocation_storage_size(buffer)
        count = self._lowering.sizevars.shape_env.create_symintnode(elements, hint=None)
        return _Storage(concrete(count) * buffer.get_dtype().itemsize)

    def _scratch_bytes(self, node: fx.Node | None) -> int:
        """With the channels last, oneDNN needs no blocked copies."""
        if node is None or (self.has_channels_last and family(node) in _CONVOLUTIONS):
            return 0
        return scratch_bytes(node)


def _is_buffer(part: object) -> bool:
    return isinstance(part, inductor.Buffer) and part.has_tensor_output()


def _flattened(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        yield from _flattened(statement.body) if isinstance(statement, ast.With) else [statement]


def _bytes(variables: Iterable[_Held]) -> int:
    return sum(storage.size_bytes for storage in _Held().union(*variables))
