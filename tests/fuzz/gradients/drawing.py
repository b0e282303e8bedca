"""Draws a model of one operator from its schema, with the inputs of several runs.

The schema says which attributes, optional inputs and optional outputs there are to draw. A function
of `operands.py` only says which values fit together. It is called once for each run, and whatever
then differs between the runs becomes a dynamic axis, an open rank or an input of the model.
"""

import math
import random
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.fuzz.gradients.operands import ATTRIBUTES, OPERANDS, Floats

RUNS = 3
GAIN = 0.3
"""The loss is the sum of tanh(GAIN * y), so that each element of y has a gradient of its own."""

_OLDEST_OPSET, _NEWEST_OPSET = 7, 26  # Those that onnxruntime runs.
_OPTION = onnx.defs.OpSchema.FormalParameterOption
_FLOATS = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    runs: list[dict]
    """The first is the sample."""
    weights: list[str]
    outputs: list[str]
    """Those of the operator that the loss depends on."""

    @property
    def node(self):
        return self.model.graph.node[0]

    def __str__(self):
        def shown(name, array):
            return f"{name}: {array.shape if name in self.weights else array.tolist()}"

        runs = (", ".join(shown(*each) for each in feeds.items()) for feeds in self.runs)
        return "\n".join([onnx.printer.to_text(self.model), *runs])


@cache
def opsets_of(op_type):
    """One for each version of the operator's schema, and the first that needs no conversion."""
    schemas = onnx.defs.get_all_schemas_with_history()
    versions = {each.since_version for each in schemas if each.name == op_type and not each.domain}
    opsets = {max(version, _OLDEST_OPSET) for version in versions} | {max(min(versions), 16)}
    return sorted(opset for opset in opsets if opset <= _NEWEST_OPSET)


class Draw:
    """The choices for one run. A choice's name is its seed, so all runs agree on what is fixed."""

    def __init__(self, schema, seed, run):
        self.schema, self._seed, self._run = schema, seed, run
        self._inputs = {each.name: each for each in schema.inputs}
        self._is_static = self.chance("static", 0.2)

    def fixed(self, name):
        return random.Random(f"{self._seed} {name}")

    def chance(self, name, probability=0.5):
        return self.fixed(f"{name}?").random() < probability

    def free(self, name, probability=0.6):
        """With this probability, the choice differs from run to run."""
        is_free = not self._is_static and self.chance(f"{name} varies", probability)
        return self.fixed(f"{name} {self._run * is_free}")

    def setting(self, name):
        """For what is an attribute at some opsets, and an input at others."""
        return self.free(name, 0.3 * (name in self._inputs))

    def gives(self, name):
        """Whether the node has this attribute or input."""
        if name in self._inputs:
            return self._inputs[name].option != _OPTION.Optional or self.chance(name)
        attribute = self.schema.attributes.get(name)
        return attribute is not None and (attribute.required or self.chance(name))

    def attribute(self, name, default=None):
        if not self.gives(name):
            return default
        choices = ATTRIBUTES.get(f"{self.schema.name}.{name}") or ATTRIBUTES[name]
        return self.fixed(name).choice(choices)

    def rank(self, least=0, most=4, name="rank"):
        return self.free(name, 0.08).randint(least, most)

    def size(self, name, least=1, most=4):
        return self.free(name).randint(least, most)

    def shape(self, rank, name="x", least=1):
        """Rarely, an axis is empty."""
        least -= least == 1 and self.chance("empty", 0.1)
        return tuple(self.size(f"{name} {axis}", least) for axis in range(rank))

    def axis(self, rank, name="axis"):
        return self.setting(name).randrange(-rank, rank)

    def axes(self, rank, least=1):
        rng = self.setting("axes")
        count = self.free("count", 0.1).randint(min(least, rank), rank)
        return [axis - rank * rng.randrange(2) for axis in rng.sample(range(rank), count)]

    def broadcast(self, shape, name):
        """A shape that broadcasts to this one."""
        dropped = self.rank(0, len(shape), f"{name} rank") if self.chance(f"{name} short") else 0
        is_one = [self.free(f"{name} {axis} 1").random() < 0.3 for axis in range(len(shape))]
        return tuple(1 if one else size for one, size in zip(is_one, shape, strict=True))[dropped:]

    def integers(self, name, shape, low, high):
        rng = self.setting(name)
        drawn = [rng.randrange(low, high) for _ in range(math.prod(shape))]
        return np.array(drawn, np.int64).reshape(shape)

    def dtype(self, parameter, floats):
        """Each type variable has a float type of its own, among those that the schema allows."""
        constraints = {c.type_param_str: c.allowed_type_strs for c in self.schema.type_constraints}
        allowed = constraints.get(parameter.type_str, [parameter.type_str])
        dtypes = [dtype for dtype in floats if dtype in map(_FLOATS.get, allowed)] or [np.float32]
        rng = self.fixed(parameter.type_str if self.chance("mixed", 0.3) else "T")
        return rng.choice(dtypes)


def draw_case(op_type, opset, seed, floats, least=np.float16):
    """`floats` has the float types to choose from. The numbers are then widened to `least`."""
    schema = onnx.defs.get_schema(op_type, opset)
    draws = [Draw(schema, seed, run) for run in range(RUNS)]
    drawn = [_arguments(each, floats) for each in draws]
    d, (attributes, inputs, count) = draws[0], drawn[0]
    runs = [arrays for given, arrays, n in drawn if (given, n) == (attributes, count)]
    names = [f"x{at}" if array is not None else "" for at, array in enumerate(inputs)]
    outputs = [f"y{at}" for at in range(count or _output_count(d))]
    node = helper.make_node(op_type, names, outputs, name="drawn")
    node.attribute.extend(
        helper.make_attribute(name, value, attr_type=int(schema.attributes[name].type))
        for name, value in attributes.items()
    )
    graph = helper.make_graph([node], "case", [], [])
    feeds, weights = [{} for _ in runs], []
    for at, name in filter(lambda each: each[1], enumerate(names)):
        arrays = [run[at] for run in runs]
        if is_weight := isinstance(arrays[0], Floats):
            weights.append(name)
            dtype = d.dtype(schema.inputs[min(at, len(schema.inputs) - 1)], floats)
            arrays = [each.array(d.fixed(f"{name} {n}"), dtype) for n, each in enumerate(arrays)]
        if arrays[0].dtype.kind == "f":
            arrays = [each.astype(np.promote_types(each.dtype, least)) for each in arrays]
        for run, array in zip(feeds, _declare(d, graph, name, arrays, is_weight), strict=True):
            run.update({} if array is None else {name: array})
    used = _add_loss(d, graph, outputs)
    opsets = [helper.make_opsetid("", opset)]
    return Case(helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds, weights, used)


def _arguments(d, floats):
    """An attribute or an input that the fuzzer has no values for is a KeyError."""
    fitting = OPERANDS[d.schema.name](d)
    attributes = {
        name: fitting[name] if name in fitting else d.attribute(name)
        for name in d.schema.attributes
        if name in fitting or d.gives(name)
    }
    inputs = []
    for at, parameter in enumerate(d.schema.inputs):
        given = fitting[at] if at in fitting else fitting[parameter.name]
        for each in given if parameter.option == _OPTION.Variadic else [given]:
            is_plain = each is None or isinstance(each, Floats)
            inputs.append(each if is_plain else _array(each, d.dtype(parameter, floats)))
    while inputs[-1] is None:
        inputs.pop()
    given = {name: value for name, value in attributes.items() if value is not None}
    return given, inputs, fitting.get("output_count")


def _array(value, float_type):
    array = np.asarray(value, np.int64 if isinstance(value, list) and not value else None)
    with np.errstate(over="ignore"):
        return array.astype(float_type) if array.dtype == np.float64 else array


def _output_count(d):
    least = sum(each.option != _OPTION.Optional for each in d.schema.outputs)
    return d.fixed("outputs").choice([least, d.fixed("more").randint(least, len(d.schema.outputs))])


def _declare(d, graph, name, arrays, is_weight):
    """Makes it a constant, an input or an input with a default, and gives what each run feeds."""
    first = arrays[0]
    is_constant = all(np.array_equal(first, each) for each in arrays)
    if is_constant and not is_weight and d.chance(f"{name} constant", 0.9):
        graph.initializer.append(numpy_helper.from_array(first, name))
        return [None] * len(arrays)
    shape = None
    if len({each.ndim for each in arrays}) == 1:
        sizes = zip(*(each.shape for each in arrays), strict=True)
        shape = [_dimension(d, f"{name} {axis}", each) for axis, each in enumerate(sizes)]
    dtype = helper.np_dtype_to_tensor_dtype(first.dtype)
    graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
    if d.chance(f"{name} default", 0.15 if is_weight else 0.5):
        graph.initializer.append(numpy_helper.from_array(first, name))
        return arrays if is_weight else [None, *arrays[1:]]
    return arrays


def _dimension(d, axis, sizes):
    """Axes that are equal in all runs share a name, if they have one."""
    if len(set(sizes)) == 1:
        return sizes[0]
    return None if d.chance(f"{axis} unnamed", 0.3) else "n" + "_".join(map(str, sizes))


def _add_loss(d, graph, outputs):
    parameters = [
        d.schema.outputs[min(at, len(d.schema.outputs) - 1)] for at in range(len(outputs))
    ]
    floats = [y for y, each in zip(outputs, parameters, strict=True) if _may_be_float(d, each)]
    used = [name for name in floats if d.chance(f"{name} used", 0.7)] or floats[:1]
    graph.initializer.append(numpy_helper.from_array(np.array(GAIN, np.float32), "gain"))
    for name in used:
        graph.node.extend(
            [
                helper.make_node("Cast", [name], [f"{name}_float"], to=onnx.TensorProto.FLOAT),
                helper.make_node("Mul", [f"{name}_float", "gain"], [f"{name}_scaled"]),
                helper.make_node("Tanh", [f"{name}_scaled"], [f"{name}_terms"]),
                helper.make_node("ReduceSum", [f"{name}_terms"], [f"{name}_sum"], keepdims=0),
            ]
        )
    graph.node.append(helper.make_node("Sum", [f"{name}_sum" for name in used], ["loss"]))
    graph.output.append(helper.make_tensor_value_info("loss", onnx.TensorProto.FLOAT, ()))
    return used


def _may_be_float(d, parameter):
    return "tensor(float)" in parameter.types
