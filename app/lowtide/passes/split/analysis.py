"""What cutting needs to know of a model, whatever the order of its nodes.

That is the size of each value, the weights that each node needs, and which values can pass from
one stage's file to the next.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import onnx_ir as ir

from lowtide.graph.costs import CostGraph
from lowtide.graph.onnx.annotations import static_types
from lowtide.graph.onnx.calls import called_functions
from lowtide.graph.onnx.excerpts import cone
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.lower import lower
from lowtide.graph.onnx.operators import constant_values, reads, with_nested
from lowtide.graph.onnx.shapes import infer_shapes
from lowtide.graph.onnx.structure import bodies, name_of, real_inputs, results_of
from lowtide.graph.onnx.symbolic import Dim, SymbolicEnv, prove_shapes
from lowtide.graph.onnx.tensor_info import ShapeEnv, TensorInfo

_FED_BY_NUMPY = frozenset(
    ir.DataType[name]
    for name in """
    BOOL DOUBLE FLOAT FLOAT16 INT8 INT16 INT32 INT64 STRING UINT8 UINT16 UINT32 UINT64
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Weight:
    name: str
    size_bytes: int = field(compare=False)


class Declaration(NamedTuple):
    type: ir.TypeProtocol | None = None
    shape: ir.Shape | None = None


@dataclass(frozen=True)
class Analysis:
    model: OnnxModel
    graph: CostGraph
    """The nodes that get a stage: those that an output needs, and that make no constant."""
    size_bytes: Mapping[str, int]
    """The size of each model input and of each value that those nodes make. Views count in full."""
    weights: Mapping[str, frozenset[Weight]]
    """The weights that each node needs, by its name."""
    returned_weights: frozenset[Weight]
    """The weights behind the model's constant outputs, which the last stage gives."""
    declarations: Mapping[str, Declaration]
    cuttable: frozenset[str]
    """The values that may cross a cut."""


def analyze(
    model: OnnxModel, inputs: Mapping[str, TensorInfo], traced: Mapping[str, TensorInfo]
) -> Analysis:
    source = model.ir.graph
    env = infer_shapes(model.ir, inputs, traced)
    graph = lower(model, env)
    by_name = {node.name or "": node for node in cone(source.outputs, set())[0]}
    graph = replace(graph, nodes=tuple(node for node in graph.nodes if node.name in by_name))
    steps = [by_name[node.name] for node in graph.nodes]
    made = [value for node in steps for value in results_of(node)]
    usage = _WeightUsage(model.ir, constant_values(model.ir))
    declared = declarations(model.ir, env)
    cuttable = (v for v in made if v.name in declared and not _is_inside_quantized_operator(v))
    return Analysis(
        model,
        graph,
        size_bytes=_size_bytes(model, graph, steps, env),
        weights={node.name or "": usage.of_node(node) for node in steps},
        returned_weights=usage.of_values(source.outputs),
        declarations=declared,
        cuttable=frozenset(map(name_of, cuttable)),
    )


def _size_bytes(
    model: OnnxModel, graph: CostGraph, steps: list[ir.Node], env: ShapeEnv
) -> dict[str, int]:
    sizes = {name: value.size_bytes for name, value in graph.values.items()}
    sizes |= {name_of(value): info.nbytes for value, info in env.items()}
    for node in steps:
        # A sequence has no size of its own. It is about as large as what it is made from.
        guess = max((sizes[name_of(value)] for value in reads(node)), default=0)
        sizes |= {name_of(value): guess for value in results_of(node) if value not in env}
    made = (name for node in graph.nodes for name in node.outputs)
    return {name: sizes[name] for name in (*map(name_of, real_inputs(model.ir)), *made)}


class _WeightUsage:
    """Finds the weights that a node needs. A computed constant counts as the weights behind it."""

    def __init__(self, model: ir.Model, constants: Set[ir.Value]) -> None:
        self._model = model
        self._sources = {
            value: frozenset(_stored([value])) for value in model.graph.initializers.values()
        }
        for node in model.graph:
            if made := [value for value in node.outputs if value in constants]:
                self._sources |= dict.fromkeys(made, self.of_node(node))

    def of_values(self, values: Iterable[ir.Value]) -> frozenset[Weight]:
        return frozenset[Weight]().union(*(self._sources.get(value, ()) for value in values))

    def of_node(self, node: ir.Node) -> frozenset[Weight]:
        """The weights that the node reads, and those in its attributes, bodies and functions."""
        called = (each for function in called_functions(self._model, [node]) for each in function)
        inside = (inner for each in (node, *called) for inner in with_nested(each))
        return self.of_values(reads(node)).union(*map(_embedded, inside))


def _embedded(node: ir.Node) -> Iterator[Weight]:
    for body in bodies(node):
        yield from _stored(body.initializers.values())
    for name, attribute in node.attributes.items():
        if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
            is_output = node.op_type == "Constant"
            label = name_of(node.outputs[0]) if is_output else f"{node.name}.{name}"
            yield _weight(label, attribute.as_tensor())


def _stored(values: Iterable[ir.Value]) -> Iterator[Weight]:
    return (_weight(name_of(v), v.const_value) for v in values if v.const_value is not None)


def _weight(name: str, tensor: ir.TensorProtocol) -> Weight:
    return Weight(name, TensorInfo(tensor.dtype, tuple(tensor.shape.numpy())).nbytes)


def declarations(model: ir.Model, env: ShapeEnv) -> dict[str, Declaration]:
    """The type and shape to declare for each computed value that can be fed to another model.

    A runtime refuses an input that departs from its declaration, so only what holds in every run
    is declared. ONNX wants the rank of an input, so a value whose rank may vary is left out,
    unless one of the model's own inputs has none.
    """
    proven, inferred = prove_shapes(model, env), _inferred(model)
    names = _dimension_names(model, proven)
    tensors = (value for value in model.graph.inputs if isinstance(value.type, ir.TensorType))
    needs_ranks = all(value.shape is not None for value in tensors)
    found = {}
    for value in (value for node in model.graph for value in results_of(node)):
        kind, shape = inferred.get(name_of(value), Declaration())
        if isinstance(kind, ir.SequenceType):
            shape = None
        elif tensor := proven.get(value):
            sizes = [size if isinstance(size, int) else names.get(size) for size in tensor.shape]
            kind, shape = ir.TensorType(tensor.dtype), ir.Shape(sizes)
        elif isinstance(kind, ir.TensorType) and shape is not None:
            shape = ir.Shape([None] * len(shape))
        elif value in env and not needs_ranks:
            kind, shape = ir.TensorType(env[value].dtype), None
        else:
            continue
        if kind.dtype in _FED_BY_NUMPY:
            found[name_of(value)] = Declaration(kind, shape)
    return found


def _is_inside_quantized_operator(value: ir.Value) -> bool:
    """A runtime computes such a group in integers only if it is whole, so a cut would change it."""
    maker = value.producer()
    dequantized = maker is not None and maker.op_type == "DequantizeLinear"
    return dequantized or any(node.op_type == "QuantizeLinear" for node in value.consumers())


def _dimension_names(model: ir.Model, proven: SymbolicEnv) -> Mapping[Dim, str]:
    """Each name goes to the first axis that has it. Others of that name may have other sizes."""
    first_axes: dict[str, Dim] = {}
    for value in filter(proven.__contains__, model.graph.inputs):
        for declared, size in zip(value.shape or (), proven[value].shape, strict=True):
            if not isinstance(declared, int) and declared.value:
                first_axes.setdefault(str(declared.value), size)
    return {size: name for name, size in first_axes.items()}


def _inferred(model: ir.Model) -> dict[str, Declaration]:
    """The types that onnx infers. Unlike lowtide's own inference, it knows sequences and calls."""
    return {
        name: Declaration(
            ir.serde.deserialize_type_proto_for_type(kind),
            ir.serde.deserialize_type_proto_for_shape(kind),
        )
        for name, kind in static_types(model).items()
        if not any(each.HasField("map_type") for each in (kind, kind.sequence_type.elem_type))
    }
