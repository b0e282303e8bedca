"""The graph that onnxruntime really runs: a model after its fusions and changes of layout.

onnxruntime writes that graph out in the order of execution, with the shapes that it inferred. Most
values and nodes keep their names, and so get their sizes from the model's own.
"""

import math
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx
import onnx_ir as ir

from lowtide.graph.onnx.control_flow import is_loop, roles, trips
from lowtide.graph.onnx.costs import scratch_bytes
from lowtide.graph.onnx.shapes import infer_shapes, infer_trip
from lowtide.graph.onnx.structure import bodies
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import Trait

_BLOCKED_DOMAIN = "com.microsoft.nchwc"
_BLOCK_CHANNELS = 16
_CONV_TILE_BYTES = 1 << 16

_IN_PLACE = (
    "Cast Celu Clip Elu HardSigmoid LeakyRelu LogSoftmax Relu ScatterElements ScatterND Selu "
    "Sigmoid Softmax Softplus Softsign Tanh ThresholdedRelu Trilu"
)
_OVERWRITTEN_INPUT = {**dict.fromkeys(_IN_PLACE.split(), 0), "Conv": 3, "FusedConv": 3}
"""The input that a kernel may write its result over. A convolution's is a sum fused into it."""

_PRODUCTS = (
    "DynamicQuantizeMatMul FusedGemm FusedMatMul Gemm MatMul MatMulInteger MatMulIntegerToFloat"
)
_PACKED_INPUTS = {
    **dict.fromkeys((*_PRODUCTS.split(), "Attention", "ConvTranspose", "MatMulNBits"), (1,)),
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearMatMul"), (3,)),
    **dict.fromkeys(("GRU", "LSTM"), (1, 2)),
}
"""The weights that a kernel copies into a layout of its own while the model loads."""

_SAME_SIZE = Trait.VIEW.op_types | {"Transpose"}

_StaticShape = tuple[int | str, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    size_bytes: int = 0
    shape: tuple[int, ...] = ()
    static_shape: _StaticShape | None = None
    """As far as onnxruntime knows it while loading. An unknown size is an empty name."""

    @property
    def static_form(self) -> Hashable:
        """Equal for tensors that onnxruntime knows to be alike. None if it can't tell."""
        is_known = self.static_shape is not None and "" not in self.static_shape
        return (self.static_shape, self.size_bytes) if is_known else None

    @property
    def is_constant_size(self) -> bool:
        return all(isinstance(size, int) for size in self.static_shape or [""])


@dataclass(frozen=True, eq=False)
class Kernel:
    reads: Sequence[Tensor]
    """Its inputs, and then what its bodies capture."""
    outputs: Sequence[Tensor]
    is_view: bool
    overwrites: Tensor | None
    scratch_bytes: int
    trips: Sequence["Schedule"]
    """An If's branch, or a loop's body at its first trip, at two middle ones and at its last."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """The kernels of the main graph, or of one trip of a body, in the order in which they run."""

    kernels: Sequence[Kernel]
    outputs: Set[Tensor]
    captures: Sequence[Tensor]
    pattern_key: Hashable
    """Runs with equal keys share a memory pattern. Those with None have no pattern."""


@dataclass(frozen=True, eq=False)
class Graph:
    """The main graph, and what loading it and all the bodies within takes."""

    main: Schedule
    weight_bytes: int
    arena_weight_bytes: Sequence[int]
    """The packed weights that come out of the arena, and so change its state."""
    node_count: int
    nested_weight_count: int
    """A body's weight counts once for each graph around the body."""


def declare_values(graph: onnx.GraphProto) -> None:
    """onnxruntime writes out what it inferred only for the values that a file lists."""
    for each, _ in _graphs(graph):
        listed = {value.name for value in (*each.value_info, *each.output)}
        names = [name for node in each.node for name in node.output if name and name not in listed]
        each.value_info.extend(onnx.ValueInfoProto(name=name) for name in names)


def read_optimized(
    optimized: onnx.ModelProto,
    model: ir.Model,
    inputs: Mapping[str, TensorInfo],
    traced: Mapping[str, TensorInfo],
) -> Graph:
    """`model` is what onnxruntime was given, before `release` wrapped it."""
    graphs = list(_graphs(optimized.graph))
    weights = [_weight(proto) for graph, _ in graphs for proto in graph.initializer]
    packed = [each for graph, _ in graphs for each in _packed_weights(graph)]
    reads = Counter(name for graph, _ in graphs for node in graph.node for name in node.input)
    reads.subtract(weight.name for _, weight in packed)
    freed = {weight.name for _, weight in packed if not reads[weight.name]}
    reader = _Reader(optimized, model, freed)
    main = reader.graph(optimized.graph, ChainMap(), infer_shapes(model, inputs, traced))
    held = [*(each for each in weights if each.name not in freed), *(each for _, each in packed)]
    return Graph(
        main=main,
        weight_bytes=sum(each.size_bytes for each in held),
        arena_weight_bytes=[each.size_bytes for op, each in packed if op == "ConvTranspose"],
        node_count=sum(len(graph.node) for graph, _ in graphs),
        nested_weight_count=sum(len(graph.initializer) * depth for graph, depth in graphs),
    )


def _packed_weights(graph: onnx.GraphProto) -> Iterator[tuple[str, Tensor]]:
    """Each packing operator with its weight. A kernel two bodies down no longer finds a weight."""
    weights = {each.name: each for each in graph.initializer}
    for each in (graph, *(body for node in graph.node for body in _bodies(node))):
        for node in each.node:
            for at in _PACKED_INPUTS.get(node.op_type, ()):
                weight = weights.get(node.input[at]) if at < len(node.input) else None
                if weight and (len(weight.dims) == 2 or node.op_type not in _PRODUCTS.split()):
                    yield node.op_type, _weight(weight)


class _Reader:
    def __init__(self, optimized: onnx.ModelProto, model: ir.Model, freed: Set[str]) -> None:
        self._model = model
        self._nodes = {node.name: node for node in model.graph.all_nodes() if node.name}
        self._values = {
            value.name: value
            for graph in model.graphs()
            for values in (graph.inputs, *(node.outputs for node in graph))
            for value in values
        }
        types = _types(optimized.graph)
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            # onnx infers the shapes of the values that the fusions added.
            types = _types(onnx.shape_inference.infer_shapes(optimized).graph) | types
        self._static_shapes = {name: _static_shape(kind) for name, kind in types.items()}
        kinds = ((name, kind.WhichOneof("value")) for name, kind in types.items())
        self._no_tensors = freed | {n for n, kind in kinds if kind not in (None, "tensor_type")}
        for graph, _ in _graphs(optimized.graph):
            for node in reversed(graph.node):
                if node.op_type in _SAME_SIZE and (value := self._value(node.output[0])):
                    self._values.setdefault(node.input[0], value)

    def graph(
        self, graph: onnx.GraphProto, outer: ChainMap[str, Tensor], env: ShapeEnv
    ) -> Schedule:
        fed = [self._tensor(each.name, env, Tensor("")) for each in graph.input]
        own = {each.name: each for each in (*fed, *map(_weight, graph.initializer))}
        scope = outer.new_child(own)
        kernels = [self._kernel(node, scope, env) for node in graph.node]
        captures = [*dict.fromkeys(t for each in kernels for t in each.reads if t.name not in own)]
        outputs = {own[each.name] for each in graph.output if each.name in own}
        key = (graph.name, *((each.name, each.shape) for each in (*fed, *captures)))
        return self._fed(Schedule(kernels, outputs, captures, key), fed)

    def _fed(self, graph: Schedule, feeds: Sequence[Tensor]) -> Schedule:
        """A graph has no pattern if it is fed a container, or a weight that packing has freed."""
        has_pattern = self._no_tensors.isdisjoint(each.name for each in feeds)
        return graph if has_pattern else replace(graph, pattern_key=None)

    def _kernel(self, node: onnx.NodeProto, scope: ChainMap[str, Tensor], env: ShapeEnv) -> Kernel:
        inputs = [scope.get(name) or Tensor(name) for name in node.input]
        original = self._original(node)
        inner = [self.graph(body, scope, env) for body in _bodies(node)]
        captures = [*dict.fromkeys(tensor for each in inner for tensor in each.captures)]
        if original and is_loop(original) and inner:
            inner = self._trips(node, original, inner[0], scope, env)
        elif inner:
            inner = [max(inner, key=_made_bytes)]
        outputs = self._outputs(node, inputs[0] if inputs else Tensor(""), env)
        scope.update((each.name, each) for each in outputs)
        scratch = _unfused_scratch(original, env) if original else 0
        with suppress(LookupError, ArithmeticError):  # There is no rule, or a shape is unknown.
            scratch = scratch or _SCRATCH_RULES[node.domain, node.op_type](node, inputs, outputs[0])
        at = _OVERWRITTEN_INPUT.get(node.op_type, len(inputs))
        return Kernel(
            reads=[*inputs, *captures],
            outputs=outputs,
            is_view=node.op_type in Trait.VIEW.op_types,
            overwrites=inputs[at] if at < len(inputs) else None,
            scratch_bytes=scratch,
            trips=[self._fed(each, captures) for each in inner],
        )

    def _trips(
        self,
        node: onnx.NodeProto,
        loop: ir.Node,
        middle: Schedule,
        scope: ChainMap[str, Tensor],
        env: ShapeEnv,
    ) -> list[Schedule]:
        """The first and the last trip may have other sizes, as where a halo meets an edge."""
        count = trips(loop, bodies(loop)[0], env)

        def at(trip: int) -> Schedule:
            shapes = env if trip == count // 2 else infer_trip(self._model, loop, env, trip)
            return middle if shapes is env else self.graph(_bodies(node)[0], scope, shapes)

        return [at(0), *[middle] * min(count - 2, 2), at(count - 1)][:count] if count else []

    def _value(self, name: str) -> ir.Value | None:
        """`release` renames the values that leave its branch."""
        return self._values.get(name) or self._values.get(name.removesuffix(":inside"))

    def _original(self, node: onnx.NodeProto) -> ir.Node | None:
        value = self._value(node.output[0]) if node.output else None
        found = (value and value.producer(), self._nodes.get(node.name))
        return next((each for each in found if each and each.op_type == node.op_type), None)

    def _tensor(self, name: str, env: ShapeEnv, otherwise: Tensor) -> Tensor:
        static_shape = self._static_shapes.get(name)
        if (value := self._value(name)) and (info := env.get(value)):
            return Tensor(name, info.nbytes, info.shape, static_shape)
        if static_shape is None:
            static_shape = otherwise.static_shape
        return Tensor(name, otherwise.size_bytes, otherwise.shape, static_shape)

    def _outputs(self, node: onnx.NodeProto, first: Tensor, env: ShapeEnv) -> list[Tensor]:
        """A value that the model lacks is like the one that it replaces, or else like its input."""
        is_blocked = node.domain == _BLOCKED_DOMAIN
        if is_blocked:  # Its kernels are named after the values that they replace.
            replaced = self._value(node.name.removesuffix("_nchwc"))
        else:
            replaced = original.outputs[0] if (original := self._original(node)) else None
        like = first if is_blocked else Tensor("", first.size_bytes, first.shape)
        if replaced and (info := env.get(replaced)):
            like = _blocked(info, first) if is_blocked else Tensor("", info.nbytes, info.shape)
        return [self._tensor(name, env, like) for name in node.output if name]


def _blocked(info: TensorInfo, source: Tensor) -> Tensor:
    """The channels are padded. The other sizes are known as far as those of the source are."""
    batch, channels, *image = info.shape
    shape = (batch, channels + -channels % _BLOCK_CHANNELS, *image)
    known = source.static_shape or ("",) * len(shape)
    sizes = (n if isinstance(was, int) else "" for n, was in zip(image, known[2:], strict=False))
    return Tensor("", TensorInfo(info.dtype, shape).nbytes, shape, (known[0], shape[1], *sizes))


def _unfused_scratch(node: ir.Node, env: ShapeEnv) -> int:
    """A loop has two copies of what it carries. A Loop also keeps its rows, to stack them last."""
    if not is_loop(node):
        return scratch_bytes(node, env)
    parts = roles(node, bodies(node)[0])
    held = [*parts.finals, *parts.finals, *(parts.stacked if node.op_type == "Loop" else ())]
    return sum(env[value].nbytes for value in held if value in env)


def _conv_scratch(_: onnx.NodeProto, inputs: Sequence[Tensor], output: Tensor) -> int:
    """The input is unfolded a tile at a time, or at once if there are more filters than pixels."""
    filters, *window = inputs[1].shape or (0,)
    if math.prod(window[1:]) == 1:
        return 0
    pixels = math.prod(output.shape[2:])
    return inputs[1].size_bytes // filters * pixels if filters > pixels else _CONV_TILE_BYTES


def _gelu_scratch(_: onnx.NodeProto, inputs: Sequence[Tensor], output: Tensor) -> int:
    """With a bias, it keeps the halved sum."""
    return output.size_bytes * (len(inputs) > 1)


def _attention_scratch(node: onnx.NodeProto, _: Sequence[Tensor], output: Tensor) -> int:
    """The queries, the keys, the values, the heads' results and the scores."""
    heads = sum(each.i for each in node.attribute if each.name == "num_heads")
    return 4 * output.size_bytes + output.size_bytes // output.shape[2] * output.shape[1] * heads


_SCRATCH_RULES: Mapping[
    tuple[str, str], Callable[[onnx.NodeProto, Sequence[Tensor], Tensor], int]
] = {
    ("", "Conv"): _conv_scratch,
    ("com.microsoft", "Attention"): _attention_scratch,
    ("com.microsoft", "BiasGelu"): _gelu_scratch,
    ("com.microsoft", "DynamicQuantizeMatMul"): lambda _, inputs, __: math.prod(inputs[0].shape),
    ("com.microsoft", "FastGelu"): _gelu_scratch,
    ("com.microsoft", "FusedConv"): _conv_scratch,
}


def _types(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    lists = (values for g, _ in _graphs(graph) for values in (g.value_info, g.input, g.output))
    return {value.name: value.type for values in lists for value in values}


def _static_shape(kind: onnx.TypeProto) -> _StaticShape | None:
    def size(dim: onnx.TensorShapeProto.Dimension) -> int | str:
        is_made_up = dim.dim_param.startswith("unk__")
        return dim.dim_value if dim.HasField("dim_value") else "" if is_made_up else dim.dim_param

    tensor = kind.tensor_type
    return tuple(map(size, tensor.shape.dim)) if tensor.HasField("shape") else None


def _weight(proto: onnx.TensorProto) -> Tensor:
    shape = tuple(proto.dims)
    return Tensor(proto.name, TensorInfo(ir.DataType(proto.data_type), shape).nbytes, shape, shape)


def _graphs(graph: onnx.GraphProto, depth: int = 0) -> Iterator[tuple[onnx.GraphProto, int]]:
    yield graph, depth
    for node in graph.node:
        for body in _bodies(node):
            yield from _graphs(body, depth + 1)


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _made_bytes(graph: Schedule) -> int:
    made = (tensor.size_bytes for kernel in graph.kernels for tensor in kernel.outputs)
    return sum(made) + sum(_made_bytes(each) for k in graph.kernels for each in k.trips[:1])
