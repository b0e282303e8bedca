"""One forward walk over a model, which gives each value a symbolic shape."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from lowtide.contract.limits import MOST_RANK
from lowtide.graph.onnx.inference import infer_operator, tensor_info
from lowtide.graph.onnx.interface import declared_input
from lowtide.graph.onnx.operators import draws_numbers, is_operator, is_standard
from lowtide.graph.onnx.schemas import Known, Operator
from lowtide.graph.onnx.structure import bodies, is_weight, name_of
from lowtide.graph.onnx.symbolic import control_flow
from lowtide.graph.onnx.symbolic.contents import contents_of
from lowtide.graph.onnx.symbolic.dims import Dim, Symbol, Undecided, dim_of
from lowtide.graph.onnx.symbolic.rules import shapes_of
from lowtide.graph.onnx.symbolic.solver import Solver
from lowtide.graph.onnx.symbolic.tensors import (
    MOST_ENTRIES,
    Call,
    Guards,
    Partial,
    SymbolicEnv,
    SymbolicTensor,
    mapped,
    packed,
)
from lowtide.graph.onnx.tensor_info import Array, ShapeEnv, TensorInfo

_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_UNGUARDED: Guards = frozenset()


def prove_shapes(model: ir.Model, env: ShapeEnv) -> SymbolicEnv:
    """The shapes that hold in every run. `env` is of any one run, and supplies element types."""
    return _Walk(model, env, None).run()


def speculate_shapes(
    model: ir.Model, env: ShapeEnv, proven: SymbolicEnv, alike: Sequence[Dim] = ()
) -> SymbolicEnv:
    """Shapes under guards that hold in the run of `env`. The `alike` are assumed to be equal."""
    if len(proven) >= len(env) and not any(each.is_symbolic for each in proven.values()):
        return proven
    return _Walk(model, env, proven).run(alike)


class _Walk:
    def __init__(self, model: ir.Model, env: ShapeEnv, proven: SymbolicEnv | None) -> None:
        self._model, self._env, self._proven = model, env, proven or {}
        self._solver = Solver(speculates=proven is not None)
        self._tensors: SymbolicEnv = {}
        self._position = 0

    def run(self, alike: Sequence[Dim] = ()) -> SymbolicEnv:
        graph = self._model.graph
        for dim in alike:
            self._solver.equal(dim, alike[0])
        with np.errstate(all="ignore"):
            self._visit(graph, list(map(_declared, graph.inputs)), depth=0)
        return {value: tensor for value in list(self._tensors) if (tensor := self._read(value))}

    def _visit(
        self, graph: ir.Graph, inputs: Sequence[Partial | None], depth: int
    ) -> list[SymbolicTensor | None]:
        for value in filter(is_weight, graph.initializers.values()):
            if value.const_value is not None:
                info = self._env.get(value) or tensor_info(value.const_value)
                self._tensors[value] = SymbolicTensor(info.dtype, info.shape, info.data)
        self._position += bool(depth)
        for at, value in enumerate(graph.inputs):
            self._define(value, inputs[at] if at < len(inputs) else None, _UNGUARDED)
            self._name_entries(value)
        for node in graph:
            self._position += 1
            if bodies(node):
                self._through_bodies(node, depth)
            else:
                self._through_operator(node)
        return list(map(self._read, graph.outputs))

    def _through_bodies(self, node: ir.Node, depth: int) -> None:
        """A guard inside a body can't be computed outside it, so only proofs leave a body."""
        shapes: Sequence[Partial | None] = ()
        if self._solver.speculates:
            for body in bodies(node):
                self._visit(body, (), depth + 1)
        else:
            shapes = control_flow.shapes_of(
                self._call(node), lambda body, given: self._visit(body, given, depth + 1), depth
            )
        self._position += 1
        for at, value in enumerate(node.outputs):
            self._define(value, shapes[at] if at < len(shapes) else None, _UNGUARDED)
            self._name_entries(value)

    def _through_operator(self, node: ir.Node) -> None:
        call, solver = self._call(node), self._solver
        solver.guards = _UNGUARDED
        fixed = self._with_constant_shapes(call, assumed=False)
        wanted = [info for info, value in zip(fixed, node.outputs, strict=False) if value.name]
        is_fixed = bool(wanted) and all(wanted)
        shapes = [f.shape if f else None for f in fixed] if is_fixed else shapes_of(call)
        guards = solver.guards
        for at, value in enumerate(node.outputs):
            self._define(value, shapes[at] if at < len(shapes) else None, guards)
            if is_fixed and at < len(fixed) and (info := fixed[at]) and info.data is not None:
                self._fill(value, info.data, guards)
        if node.outputs and is_standard(node):
            self._fold(call)
        for value in node.outputs:
            self._name_entries(value)

    def _call(self, node: ir.Node) -> Call:
        opset = self._model.opset_imports.get(node.domain, 1)
        wanted = tuple([value.name != "" for value in node.outputs])
        operator = Operator(node.domain, node.op_type, opset, node.attributes, wanted)
        inputs = list(map(self._read, node.inputs))
        return Call(node, operator, inputs, self._env, self._solver, self._read, self._sampled)

    def _with_constant_shapes(self, call: Call, *, assumed: bool) -> Known:
        """Concrete inference, if every input's shape is constant.

        It sees contents that rest on guards only if `assumed`.
        """
        inputs: list[TensorInfo | None] = []
        guards = _UNGUARDED
        for value, tensor in zip(call.node.inputs, call.inputs, strict=True):
            info = tensor.info if tensor else None
            if value is not None and info is None:
                return ()
            if tensor and info:
                hides = bool(tensor.content_guards) and not assumed
                guards |= tensor.guards if hides else tensor.guards | tensor.content_guards
                info = TensorInfo(info.dtype, info.shape) if hides else info
            inputs.append(info)
        if call.node.op_identifier() in self._model.functions:
            return ()
        self._solver.guards |= guards
        return infer_operator(call.operator, inputs, fold=not draws_numbers(call.node))

    def _fold(self, call: Call) -> None:
        """The contents of the first output, if it is small and they follow from sizes."""
        value, solver = call.node.outputs[0], self._solver
        tensor = self._tensors.get(value)
        info = tensor.info if tensor and tensor.contents is None else None
        if info is None or info.elements > MOST_ENTRIES:
            return
        solver.guards = _UNGUARDED
        folded = next(iter(self._with_constant_shapes(call, assumed=True)), None)
        if folded and folded.data is not None:
            self._fill(value, folded.data, solver.guards)
        elif not is_operator(call.node, "Constant"):
            with suppress(Undecided, LookupError, TypeError, ValueError, OverflowError):
                self._fill(value, contents_of(call, info.dtype, info.shape), solver.guards)

    def _define(self, value: ir.Value, shape: Partial | None, guards: Guards) -> None:
        """A size that is unknown becomes a symbol, and so does a rank if that may be assumed."""
        self._tensors.pop(value, None)
        if (info := self._env.get(value)) is None or info.rank > MOST_RANK:
            return
        proven = self._proven.get(value)
        if shape is None or len(shape) != info.rank:
            if not self._solver.speculates:
                return
            shape, guards = [None] * info.rank, _UNGUARDED
            if proven is None:
                excess = self._symbol(Symbol("rank", name_of(value), hint=info.rank)) - info.rank
                guards = frozenset({excess, -excess})

        def size(axis: int, found: Dim | None) -> Dim:
            if proven and isinstance(constant := proven.shape[axis], int):
                return constant
            if found is not None:
                return found
            return self._symbol(Symbol("size", name_of(value), axis, info.shape[axis]))

        sizes = tuple([size(axis, found) for axis, found in enumerate(shape)])
        is_proven = proven is not None and proven.shape == sizes
        self._tensors[value] = SymbolicTensor(
            info.dtype, sizes, guards=_UNGUARDED if is_proven else guards
        )

    def _fill(self, value: ir.Value, contents: Array, guards: Guards) -> None:
        if (tensor := self._tensors.get(value)) is None:
            return
        if (proven := self._proven.get(value)) and proven.data is not None:
            contents, guards = proven.data, _UNGUARDED
        self._tensors[value] = replace(tensor, contents=contents, content_guards=guards)

    def _name_entries(self, value: ir.Value) -> None:
        """A few integers that are only known in a run, such as a size input, become symbols."""
        tensor = self._tensors.get(value)
        if tensor is None or tensor.contents is not None or tensor.dtype not in _INDEX_TYPES:
            return
        if self._solver.speculates:
            sample = self._sample_of(value)
        else:
            info = tensor.info
            sample = np.zeros(info.shape) if info and info.elements <= MOST_ENTRIES else None
        if sample is not None:
            hints = enumerate(map(int, sample.flat))
            named = (Symbol("entry", name_of(value), at, hint) for at, hint in hints)
            entries = np.array(list(map(self._symbol, named)), object).reshape(sample.shape)
            self._fill(value, packed(entries, tensor.dtype), _UNGUARDED)

    def _sampled(self, value: ir.Value) -> Array:
        if not self._solver.speculates or (sample := self._sample_of(value)) is None:
            raise Undecided
        numbers = tuple(sample.ravel().tolist())
        guards = frozenset({-self._symbol(Symbol("mismatches", name_of(value), sample=numbers))})
        self._solver.guards |= guards
        self._fill(value, sample, guards)
        return sample

    def _sample_of(self, value: ir.Value) -> Array | None:
        """Only of a value whose shape never changes, so that a guard can read its elements."""
        proven, info = self._proven.get(value), self._env.get(value)
        if proven is None or info is None or info.data is None or proven.shape != info.shape:
            return None
        return info.data if math.prod(info.shape) <= MOST_ENTRIES else None

    def _symbol(self, symbol: Symbol) -> Dim:
        return dim_of(replace(symbol, position=self._position))

    def _read(self, value: ir.Value | None) -> SymbolicTensor | None:
        """With every equality applied that has been assumed so far."""
        tensor, solver = self._tensors.get(value) if value else None, self._solver
        if value is None or tensor is None or not solver.speculates:
            return tensor
        outer = solver.guards
        with suppress(Undecided):
            solver.guards = tensor.guards
            if (shape := tuple(map(solver.resolved, tensor.shape))) != tensor.shape:
                tensor = replace(tensor, shape=shape, guards=solver.guards)
            if tensor.contents is not None and tensor.data is None:
                solver.guards = tensor.content_guards
                contents = packed(mapped(solver.resolved, tensor.contents), tensor.dtype)
                tensor = replace(tensor, contents=contents, content_guards=solver.guards)
        solver.guards, self._tensors[value] = outer, tensor
        return tensor


def _declared(value: ir.Value) -> Partial | None:
    if not isinstance(value.type, ir.TensorType) or not value.dtype:
        return None
    if (dimensions := declared_input(value).dimensions) is None:
        return None
    return [size if isinstance(size, int) else None for size in dimensions]
