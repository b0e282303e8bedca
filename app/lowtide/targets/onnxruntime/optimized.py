"""The graph that onnxruntime really runs: a model after its fusions and changes of layout.

onnxruntime writes that graph out in the order of execution, with the shapes that it inferred. Most
values keep their names, and so get their sizes from the model's own.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

import onnx
import onnx_ir as ir

from lowtide.graph.onnx.control_flow import trips
from lowtide.graph.onnx.costs import scratch_bytes
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import Trait

_BLOCKED_DOMAIN = "com.microsoft.nchwc"
_BLOCKED_SUFFIX = "_nchwc"
_BLOCK_CHANNELS = 16

_IN_PLACE = frozenset(
    [
        "Cast",
        "Celu",
        "Clip",
        "Elu",
        "HardSigmoid",
        "LeakyRelu",
        "Relu",
        "ScatterElements",
        "ScatterND",
        "Selu",
        "Sigmoid",
        "Softplus",
        "LogSoftmax",
        "Softmax",
        "Softsign",
        "Tanh",
        "ThresholdedRelu",
        "Trilu",
    ]
)
"""Their kernels may write over their first input. A blocked Conv may write over its fourth."""

_PACKING = frozenset({"FusedGemm", "FusedMatMul", "Gemm", "MatMul", "MatMulInteger", "MatMulNBits"})
"""Their kernels repack a constant second input while loading, which frees the weight itself."""

_SAME_SIZE = Trait.VIEW.op_types | {"Transpose"}

_StaticShape = tuple[int | str, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    size_bytes: int
    static_shape: _StaticShape | None = None
    """As far as onnxruntime knows it while loading. An unknown size is an empty name."""
    is_weight: bool = False

    @property
    def static_form(self) -> object:
        """Equal for tensors that onnxruntime knows to be alike. None if it can't tell."""
        is_known = self.static_shape is not None and "" not in self.static_shape
        return (self.static_shape, self.size_bytes) if is_known else None


@dataclass(frozen=True, eq=False)
class Kernel:
    op: str
    reads: Sequence[Tensor]
    """Its inputs, and then what its body captures."""
    outputs: Sequence[Tensor]
    overwrites: Tensor | None
    scratch_bytes: int
    body: "Graph | None"
    """Of an If, the branch that makes the most."""
    trips: int

    @property
    def is_view(self) -> bool:
        return self.op in Trait.VIEW.op_types


@dataclass(frozen=True)
class Graph:
    kernels: Sequence[Kernel]
    outputs: Set[Tensor]
    captures: Sequence[Tensor]
    has_pattern: bool
    """There is a memory pattern unless a tensor of unknown rank is fed to the graph's node."""
    weight_bytes: int


def declare_values(graph: onnx.GraphProto) -> None:
    """onnxruntime writes out what it inferred only for the values that a file lists."""
    for each in _graphs(graph):
        listed = {value.name for value in each.value_info}
        names = [name for node in each.node for name in node.output if name and name not in listed]
        each.value_info.extend(onnx.ValueInfoProto(name=name) for name in names)


def read_optimized(
    optimized: onnx.ModelProto,
    model: ir.Model,
    inputs: Mapping[str, TensorInfo],
    traced: Mapping[str, TensorInfo],
) -> Graph:
    """`model` is what onnxruntime was given, before `release` wrapped it."""
    env = infer_shapes(model, inputs, traced)
    return _Reader(optimized, model, env).graph(optimized.graph, ChainMap())


class _Reader:
    def __init__(self, optimized: onnx.ModelProto, model: ir.Model, env: ShapeEnv) -> None:
        self._env = env
        self._nodes = {node.name: node for node in model.graph.all_nodes()}
        self._infos = {value.name: info for value, info in env.items()}
        # onnx infers the shapes of the values that the fusions added.
        inferred = onnx.shape_inference.infer_shapes(optimized)
        self._shapes = _static_shapes(inferred.graph) | _static_shapes(optimized.graph)

    def graph(self, graph: onnx.GraphProto, outer: ChainMap[str, Tensor]) -> Graph:
        for node in reversed(graph.node):
            if node.op_type in _SAME_SIZE and (info := self._infos.get(node.output[0])):
                self._infos.setdefault(node.input[0], info)
        weights = {each.name: _weight(each) for each in graph.initializer}
        fed = {each.name: self._tensor(each.name, Tensor(0)) for each in graph.input}
        scope = outer.new_child(fed | weights)
        kernels = [self._kernel(node, scope) for node in graph.node]
        own = set(scope.maps[0].values())
        captures = [*dict.fromkeys(t for each in kernels for t in each.reads if t not in own)]
        return Graph(
            kernels,
            {scope[each.name] for each in graph.output if each.name in scope},
            captures,
            all(tensor.static_shape is not None for tensor in (*fed.values(), *captures))
            and not any(
                k.op in _PACKING and k.reads[1].is_weight and k.reads[1] not in own for k in kernels
            ),
            sum(each.size_bytes for each in weights.values())
            + sum(kernel.body.weight_bytes for kernel in kernels if kernel.body),
        )

    def _kernel(self, node: onnx.NodeProto, scope: ChainMap[str, Tensor]) -> Kernel:
        inputs = [scope.get(name) for name in node.input]
        given = list(filter(None, inputs))
        inner = [self.graph(body, scope) for body in _bodies(node)]
        if body := max(inner, key=_made_bytes, default=None):
            is_nested = len(scope.maps) > 2  # Only the outermost bodies ever lose their pattern.
            body = replace(body, has_pattern=is_nested or all(each.has_pattern for each in inner))
        first = given[0] if given else Tensor(0)
        is_blocked = node.domain == _BLOCKED_DOMAIN
        like = self._blocked(node, first) if is_blocked else Tensor(first.size_bytes)
        made = {name: self._tensor(name, like) for name in node.output if name}
        scope.update(made)
        overwritten = inputs[3:4] if is_blocked else inputs[:1] if node.op_type in _IN_PLACE else []
        own = self._nodes.get(node.name)
        return Kernel(
            node.op_type,
            [*given, *(tensor for each in inner for tensor in each.captures)],
            list(made.values()),
            next(iter(overwritten), None),
            first.size_bytes
            if node.op_type in ("BiasGelu", "FastGelu") and len(given) > 1
            else scratch_bytes(own, self._env)
            if own
            else 0,
            body,
            max((trips(own, each, self._env) for each in bodies(own)), default=1) if own else 1,
        )

    def _tensor(self, name: str, otherwise: Tensor) -> Tensor:
        info = self._infos.get(name) or self._infos.get(name.removesuffix(":inside"))
        if info is None and otherwise.static_shape is not None:
            return replace(otherwise)
        return Tensor(info.nbytes if info else otherwise.size_bytes, self._shapes.get(name))

    def _blocked(self, node: onnx.NodeProto, first: Tensor) -> Tensor:
        """A kernel for the blocked layout is named after the value that it replaces."""
        if (info := self._infos.get(node.name.removesuffix(_BLOCKED_SUFFIX))) is None:
            return first
        batch, channels, *image = info.shape
        shape = (batch, channels + -channels % _BLOCK_CHANNELS, *image)
        static_shape = shape if first.static_form else ("",) * len(shape)
        return Tensor(TensorInfo(info.dtype, shape).nbytes, static_shape)


def _static_shapes(graph: onnx.GraphProto) -> dict[str, _StaticShape | None]:
    def size(dim: onnx.TensorShapeProto.Dimension) -> int | str:
        is_made_up = dim.dim_param.startswith("unk__")
        return dim.dim_value if dim.HasField("dim_value") else "" if is_made_up else dim.dim_param

    values = (v for each in _graphs(graph) for v in (*each.value_info, *each.input, *each.output))
    types = ((value.name, value.type.tensor_type) for value in values)
    return {
        name: tuple(map(size, kind.shape.dim)) if kind.HasField("shape") else None
        for name, kind in types
    }


def _weight(proto: onnx.TensorProto) -> Tensor:
    shape = tuple(proto.dims)
    return Tensor(TensorInfo(ir.DataType(proto.data_type), shape).nbytes, shape, is_weight=True)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for body in _bodies(node):
            yield from _graphs(body)


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _made_bytes(graph: Graph) -> int:
    return sum(tensor.size_bytes for kernel in graph.kernels for tensor in kernel.outputs)
