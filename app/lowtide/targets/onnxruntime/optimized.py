"""The graph that onnxruntime really runs: a model after its fusions and changes of layout.

onnxruntime writes that graph out in the order of execution, with the shapes that it inferred. Most
values and nodes keep their names, and so get their sizes from the model's own.

A body that no optimizer touched is written out as it came, so its nodes are taken in file order.
The main graph would be too, unless the session is told to write its weights to a file of their own.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.graph.onnx.control_flow import is_loop, roles, trips
from lowtide.graph.onnx.costs import scratch_buffers
from lowtide.graph.onnx.schemas import Operator
from lowtide.graph.onnx.shapes import infer_trip
from lowtide.graph.onnx.structure import bodies, graphs_within
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo
from lowtide.graph.onnx.traits import PACKED_INPUTS, PRODUCTS, Trait
from lowtide.passes.release import WRAPPER

_BLOCKED_DOMAIN = "com.microsoft.nchwc"
_CAST_PREFIX = "InsertedPrecisionFreeCast_"
_INTEGER_KERNELS = ("NhwcMaxPool", "QLinear")
_POINTER_BYTES = 8
_BLOCK_CHANNELS = 16
_CONV_TILE_BYTES = 1 << 16

_IN_PLACE = (
    "Cast Celu Clip Elu HardSigmoid LeakyRelu LogSoftmax Relu ScatterElements ScatterND Selu "
    "Sigmoid Softmax Softplus Softsign Tanh ThresholdedRelu Trilu"
)
_OVERWRITTEN_INPUT = {**dict.fromkeys(_IN_PLACE.split(), 0), "Conv": 3, "FusedConv": 3}
"""The input that a kernel may write its result over. A convolution's is a sum fused into it."""

_KEEP_PACKING = ("QLinearConv",)
"""Their packed weights are their own, and can't be saved."""

_TYPE_OF_WIDTH = {1: ir.DataType.UINT8, 2: ir.DataType.FLOAT16, 8: ir.DataType.DOUBLE}
_SAME_SIZE = Trait.VIEW.op_types | {"Transpose"}

_Nesting = Sequence[tuple[onnx.GraphProto, int]]
"""The main graph and all bodies, each with the number of graphs around it."""


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    size_bytes: int = 0
    shape: tuple[int, ...] = ()
    static_shape: tuple[int | str, ...] | None = None
    """As far as onnxruntime knows it while loading. An unknown size is an empty name."""

    @property
    def static_form(self) -> Hashable:
        """Equal for tensors that onnxruntime knows to be alike. None if it can't tell."""
        is_known = self.static_shape is not None and "" not in self.static_shape
        return (self.static_shape, self.size_bytes) if is_known else None

    @property
    def is_constant_size(self) -> bool:
        return self.static_shape == self.shape

    @property
    def info(self) -> TensorInfo | None:
        """With a type of the right width. None stands for an input that is left out."""
        width_bytes = self.size_bytes // max(math.prod(self.shape), 1)
        dtype = _TYPE_OF_WIDTH.get(width_bytes, ir.DataType.FLOAT)
        return TensorInfo(dtype, self.shape) if self.name else None


_Scope = dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Kernel:
    reads: Sequence[Tensor]
    """Its inputs, and then what its bodies capture."""
    outputs: Sequence[Tensor]
    is_view: bool
    overwrites: Tensor | None
    scratch_bytes: Sequence[int]
    """Of each temporary buffer."""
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
    made_weight_bytes: int
    """Of the weights that optimizers computed, or that are too small to be mapped."""
    inner_weight_bytes: int
    """Of those, the ones in bodies. Most are made from a copy that the body folded first."""
    packed_bytes: Sequence[int]
    """Of each packed copy that can be saved."""
    unsaved_packed_bytes: int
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
    optimized: onnx.ModelProto, model: ir.Model, envs: Iterable[ShapeEnv], stored: Set[str]
) -> list[Graph]:
    """At each of the sizes. `model` is what onnxruntime was given, before `release` wrapped it.

    `stored` names the weights that its data file held.
    """
    graphs = list(_graphs(optimized.graph))
    weights = [_weight(proto) for graph, _ in graphs for proto in graph.initializer]
    inner = weights[len(optimized.graph.initializer) :]
    packings = list(_packed_weights(graphs))
    # Kernels of one kind share their packed copy of a weight.
    packed = {(op, weight.name): weight.size_bytes for op, weight in packings}
    reads = Counter(name for graph, _ in graphs for node in graph.node for name in node.input)
    reads.subtract(weight.name for _, weight in packings)
    freed = {name for _, name in packed if not reads[name]}
    kept_bytes = sum(each.size_bytes for each in weights if each.name not in freed)
    reader = _Reader(model, _types(optimized, graphs), freed)
    for graph, _ in graphs:
        reader.trace_views(graph)
    first, *others = (reader.schedule(optimized.graph, {}, env) for env in envs)
    read = Graph(
        main=first,
        weight_bytes=kept_bytes + sum(packed.values()),
        made_weight_bytes=sum(each.size_bytes for each in weights if each.name not in stored),
        inner_weight_bytes=sum(each.size_bytes for each in inner if each.name not in stored),
        packed_bytes=[size for (op, _), size in packed.items() if op not in _KEEP_PACKING],
        unsaved_packed_bytes=sum(size for (op, _), size in packed.items() if op in _KEEP_PACKING),
        arena_weight_bytes=[size for (op, _), size in packed.items() if op == "ConvTranspose"],
        node_count=sum(len(graph.node) for graph, _ in graphs),
        nested_weight_count=sum(len(graph.initializer) * depth for graph, depth in graphs),
    )
    return [read, *(replace(read, main=each) for each in others)]


def _packed_weights(graphs: _Nesting) -> Iterator[tuple[str, Tensor]]:
    """Each packing operator with its weight. A kernel two bodies down no longer finds a weight."""
    weights = {each.name: (each, depth) for graph, depth in graphs for each in graph.initializer}
    for node, depth in ((node, depth) for graph, depth in graphs for node in graph.node):
        names = (node.input[at : at + 1] for at in PACKED_INPUTS.get(node.op_type, ()))
        for weight, owner_depth in filter(None, map(weights.get, chain.from_iterable(names))):
            is_stack = node.op_type in PRODUCTS and len(weight.dims) != 2
            if depth - owner_depth <= 1 and not is_stack:
                yield node.op_type, _weight(weight)


class _Reader:
    def __init__(
        self, model: ir.Model, types: Mapping[str, onnx.ValueInfoProto], freed: Set[str]
    ) -> None:
        self._model, self._types, self._freed = model, types, freed
        graphs = list(graphs_within(model.graph))
        self._nodes = {node.name: node for graph in graphs for node in graph if node.name}
        lists = (each for g in graphs for each in (g.inputs, *(node.outputs for node in g)))
        self._values = {value.name: value for values in lists for value in values}
        self._declared = cache(lambda name: _declared(name, types.get(name)))

    def trace_views(self, graph: onnx.GraphProto) -> None:
        """A value that a fusion added has the size of the model's value that it is reshaped to."""
        for node in reversed(graph.node):
            if node.op_type in _SAME_SIZE and (value := self._value(node.output[0])):
                self._values.setdefault(node.input[0], value)

    def schedule(self, graph: onnx.GraphProto, outer: _Scope, env: ShapeEnv) -> Schedule:
        fed = [self._tensor(each.name, env, Tensor("")) for each in graph.input]
        scope = outer | {each.name: each for each in (*fed, *map(_weight, graph.initializer))}
        kernels = [self._kernel(node, scope, env) for node in graph.node]
        reads = dict.fromkeys(tensor for kernel in kernels for tensor in kernel.reads)
        captures = [tensor for tensor in reads if outer.get(tensor.name) is tensor]
        names = tuple(each.name for each in graph.output)
        key = (names, *(each.shape for each in (*fed, *captures)))
        outputs = {scope[name] for name in names if name in scope}
        return self._fed(Schedule(kernels, outputs, captures, key), fed)

    def _fed(self, schedule: Schedule, feeds: Sequence[Tensor]) -> Schedule:
        """A graph has no pattern if it is fed a container, or a weight that packing has freed."""
        names = {each.name for each in feeds}
        kinds = {self._types[n].type.WhichOneof("value") for n in names if n in self._types}
        has_pattern = kinds <= {"tensor_type", None} and names.isdisjoint(self._freed)
        return schedule if has_pattern else replace(schedule, pattern_key=None)

    def _kernel(self, node: onnx.NodeProto, scope: _Scope, env: ShapeEnv) -> Kernel:
        inputs = [scope.get(name) or Tensor(name) for name in node.input]
        original = self._original(node)
        inner = {name: self.schedule(body, scope, env) for name, body in _bodies(node).items()}
        captures = [*dict.fromkeys(tensor for each in inner.values() for tensor in each.captures)]
        if original and is_loop(original):
            run = self._trips(_bodies(node)["body"], original, inner["body"], scope, env)
        elif node.name.startswith(WRAPPER) and inner:
            run = [inner["then_branch"]]
        else:
            run = [_taken_branch(inner, original, env)] if inner else []
        outputs = self._outputs(node, original, inputs[0] if inputs else Tensor(""), env)
        scope.update((each.name, each) for each in outputs)
        looped = original if original and is_loop(original) else None
        scratch = (
            [_carried_bytes(looped, node.op_type, env)]
            if looped
            else _scratch(node, inputs, outputs)
        )
        at = _OVERWRITTEN_INPUT.get(node.op_type, len(inputs))
        return Kernel(
            reads=[*inputs, *captures],
            outputs=outputs,
            is_view=node.op_type in Trait.VIEW.op_types,
            overwrites=inputs[at] if at < len(inputs) else None,
            scratch_bytes=scratch,
            trips=[self._fed(each, captures) for each in run],
        )

    def _trips(
        self, body: onnx.GraphProto, loop: ir.Node, middle: Schedule, scope: _Scope, env: ShapeEnv
    ) -> list[Schedule]:
        """The first and the last trip may have other sizes, as where a halo meets an edge."""
        [original] = bodies(loop)
        count = trips(loop, original, env)
        made = [value for node in original for value in node.outputs if value in env]

        def at(trip: int) -> Schedule:
            shapes = env if trip == count // 2 else infer_trip(self._model, loop, env, trip)
            is_alike = all(shapes[value].shape == env[value].shape for value in made)
            return middle if is_alike else self.schedule(body, scope, shapes)

        return [at(0), *[middle] * min(count - 2, 2), at(count - 1)][:count] if count else []

    def _value(self, name: str) -> ir.Value | None:
        """`release` renames the values that leave its branch."""
        return self._values.get(name) or self._values.get(name.removesuffix(":inside"))

    def _info(self, name: str, env: ShapeEnv) -> TensorInfo | None:
        """The fp32 form of an fp16 value is named after it."""
        stem = name.removeprefix(_CAST_PREFIX)
        info = env.get(value) if (value := self._value(stem)) else None
        return TensorInfo(ir.DataType.FLOAT, info.shape) if info and stem != name else info

    def _original(self, node: onnx.NodeProto) -> ir.Node | None:
        """A portable model has a Loop in the place of a Scan."""
        value = self._value(node.output[0]) if node.output else None
        found = (value and value.producer(), self._nodes.get(node.name))
        op_types = ("Loop", "Scan") if node.op_type == "Loop" else (node.op_type,)
        return next((each for each in found if each and each.op_type in op_types), None)

    def _tensor(self, name: str, env: ShapeEnv, otherwise: Tensor) -> Tensor:
        declared = self._declared(name)
        if info := self._info(name, env):
            return Tensor(name, info.nbytes, info.shape, declared.static_shape)
        sized = declared if declared.is_constant_size else otherwise
        shaped = otherwise if declared.static_shape is None else declared
        return Tensor(name, sized.size_bytes, sized.shape, shaped.static_shape)

    def _outputs(
        self, node: onnx.NodeProto, original: ir.Node | None, first: Tensor, env: ShapeEnv
    ) -> list[Tensor]:
        """A value that the model lacks is like the one that it replaces, or else like its input."""
        info = env.get(original.outputs[0]) if original and original.outputs else None
        like = Tensor("", first.size_bytes, first.shape)
        if is_blocked := node.domain == _BLOCKED_DOMAIN:
            # Its kernels are named after the values that they replace.
            info, like = self._info(node.name.removesuffix("_nchwc"), env), first
        elif node.op_type.startswith(_INTEGER_KERNELS):
            # These are named after the nodes that they replace, whose results may be floats.
            replaced = self._nodes.get(node.name.partition("_token_")[0])
            made = env.get(replaced.outputs[0]) if replaced else None
            info = TensorInfo(ir.DataType.UINT8, made.shape) if made else info
        if info:
            like = _blocked(info, first) if is_blocked else Tensor("", info.nbytes, info.shape)
        return [self._tensor(name, env, like) for name in node.output if name]


def _taken_branch(
    branches: Mapping[str, Schedule], node: ir.Node | None, env: ShapeEnv
) -> Schedule:
    """Where the condition is unknown, the branch that makes the most is assumed."""
    condition = node.inputs[0] if node and node.op_type == "If" else None
    if condition and (info := env.get(condition)) and info.data is not None:
        return branches["then_branch" if info.data.all() else "else_branch"]
    return max(branches.values(), key=_made_bytes)


def _blocked(info: TensorInfo, source: Tensor) -> Tensor:
    """The channels are padded. The other sizes are known as far as those of the source are."""
    batch, channels, *image = info.shape
    shape = (batch, channels + -channels % _BLOCK_CHANNELS, *image)
    known = source.static_shape or ("",) * len(shape)
    sizes = (n if isinstance(was, int) else "" for n, was in zip(image, known[2:], strict=False))
    return Tensor("", TensorInfo(info.dtype, shape).nbytes, shape, (known[0], shape[1], *sizes))


def _carried_bytes(node: ir.Node, run_as: str, env: ShapeEnv) -> int:
    """A loop has two copies of what it carries. A Loop also keeps its rows, to stack them last."""
    parts = roles(node, bodies(node)[0])
    held = [*parts.finals, *parts.finals, *(parts.stacked if run_as == "Loop" else ())]
    return sum(env[value].nbytes for value in held if value in env)


def _scratch(
    node: onnx.NodeProto, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Sequence[int]:
    """That of the cost model or, where it counts none, the small buffers that it leaves out."""
    settings = (each for each in node.attribute if not each.HasField("g"))
    attributes = {each.name: ir.serde.deserialize_attribute(each) for each in settings}
    operator = Operator(node.domain, node.op_type, 1, attributes, tuple(map(bool, node.output)))
    buffers = scratch_buffers(operator, [t.info for t in inputs], [t.info for t in outputs])
    if not buffers and (rule := _SCRATCH_RULES.get(node.op_type)):
        with suppress(LookupError, ArithmeticError, ValueError):  # A shape is unknown or empty.
            return rule(node, inputs, outputs[0])
    return buffers


def _conv_scratch(node: onnx.NodeProto, inputs: Sequence[Tensor], output: Tensor) -> list[int]:
    """The input is unfolded a tile at a time, or at once if there are more filters than pixels."""
    filters, *window = inputs[1].shape or (0,)
    if node.domain == _BLOCKED_DOMAIN or math.prod(window[1:]) == 1:
        return []
    pixels = math.prod(output.shape[2:])
    return [inputs[1].size_bytes // filters * pixels if filters > pixels else _CONV_TILE_BYTES]


def _indirection(_: onnx.NodeProto, inputs: Sequence[Tensor], output: Tensor) -> list[int]:
    """An integer convolution reads its input through a pointer for each tap of each pixel."""
    filters, _channels, *window = inputs[3].shape
    taps = math.prod(window)
    return [_POINTER_BYTES * taps * output.size_bytes // (filters * output.shape[0])] * (taps > 1)


def _where_scratch(_: onnx.NodeProto, inputs: Sequence[Tensor], output: Tensor) -> list[int]:
    """It selects from each side into a tensor of its own, and then merges the two."""
    element_bytes = output.size_bytes // math.prod(output.shape)
    shapes = (np.broadcast_shapes(inputs[0].shape, side.shape) for side in inputs[1:])
    return [element_bytes * math.prod(shape) for shape in shapes]


_ScratchRule = Callable[[onnx.NodeProto, Sequence[Tensor], Tensor], list[int]]
_SCRATCH_RULES: Mapping[str, _ScratchRule] = {
    "Conv": _conv_scratch,
    "FusedConv": _conv_scratch,
    "QLinearConv": _indirection,
    "Where": _where_scratch,
}


def _types(optimized: onnx.ModelProto, graphs: _Nesting) -> dict[str, onnx.ValueInfoProto]:
    """What onnxruntime inferred and, for the values that its fusions added, what onnx infers."""
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graphs = [*_graphs(onnx.shape_inference.infer_shapes(optimized).graph), *graphs]
    lists = (
        values for graph, _ in graphs for values in (graph.value_info, graph.input, graph.output)
    )
    return {value.name: value for values in lists for value in values if value.HasField("type")}


def _declared(name: str, value: onnx.ValueInfoProto | None) -> Tensor:
    """It has a size only if its type gives every dimension as a number."""

    def size(dim: onnx.TensorShapeProto.Dimension) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        return "" if dim.dim_param.startswith("unk__") else dim.dim_param

    if value is None or not (kind := value.type.tensor_type).HasField("shape"):
        return Tensor(name)
    static_shape = tuple(map(size, kind.shape.dim))
    shape = tuple(each for each in static_shape if isinstance(each, int))
    if shape != static_shape or not kind.elem_type:
        return Tensor(name, static_shape=static_shape)
    return Tensor(name, TensorInfo(ir.DataType(kind.elem_type), shape).nbytes, shape, shape)


def _weight(proto: onnx.TensorProto) -> Tensor:
    shape = tuple(proto.dims)
    return Tensor(proto.name, TensorInfo(ir.DataType(proto.data_type), shape).nbytes, shape, shape)


def _graphs(graph: onnx.GraphProto, depth: int = 0) -> Iterator[tuple[onnx.GraphProto, int]]:
    yield graph, depth
    for node in graph.node:
        for body in _bodies(node).values():
            yield from _graphs(body, depth + 1)


def _bodies(node: onnx.NodeProto) -> dict[str, onnx.GraphProto]:
    return {each.name: each.g for each in node.attribute if each.HasField("g")}


def _made_bytes(schedule: Schedule) -> int:
    made = (tensor.size_bytes for kernel in schedule.kernels for tensor in kernel.outputs)
    return sum(made) + sum(_made_bytes(each) for k in schedule.kernels for each in k.trips[:1])
