"""Seeded random nodes at every version of an operator, with onnxruntime's answers.

A recipe gives inputs by position, and by name whatever is an attribute in some version. The
version's schema then places each name, or drops it. Optional attributes are often left out, since
their defaults change between versions too.
"""

import zlib
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from lowtide.graph.onnx.traits import Trait
from lowtide.graph.rule_table import RuleTable
from lowtide.runtime.ort.session import loadable_opset
from tests.onnx_models import session

OLDEST_OPSET = 7
ANSWERS = 6
"""For each version of an operator, and as many again for each of its attributes."""

RECIPES = RuleTable()

_ANSWERED_AT = {("DequantizeLinear", 28): 25, ("GlobalLpPool", 22): 21, ("QuantizeLinear", 28): 25}
"""Versions that only admit more types, and that onnxruntime has no kernel for."""

_FAR = 2**63 - 1
_TYPES = {"float": "f4", "double": "f8", "int64": "i8", "int32": "i4", "uint8": "u1", "bool": "?"}
_REFUSALS = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.NotImplemented,
    errors.RuntimeException,
)


class Case(NamedTuple):
    proto: onnx.NodeProto
    opset: int
    feeds: dict
    expected: list

    @property
    def node(self):
        inputs = [onnx.ValueInfoProto(name=name) for name in self.feeds]
        return ir.from_proto(onnx.helper.make_graph([self.proto], "node", inputs, []))[0]

    @property
    def inputs(self):
        return [self.feeds.get(name) for name in self.proto.input]

    def check(self, outputs):
        shown = {n: x.tolist() if x.size < 9 else (x.dtype, x.shape) for n, x in self.feeds.items()}
        note = f"At opset {self.opset}, {onnx.printer.to_text(self.proto)} on {shown}"
        for found, expected in zip(outputs, self.expected, strict=True):
            rtol, atol = (1e-4, 3e-5) if expected.dtype.kind == "f" else (0, 0)
            np.testing.assert_allclose(found, expected, rtol, atol, err_msg=note, strict=True)


@cache
def _all_versions():
    versions = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].add(schema.since_version)
    return versions


def versions_of(op):
    """The opsets that introduced the versions that onnxruntime loads."""
    opsets = range(OLDEST_OPSET, loadable_opset(onnx.defs.onnx_opset_version()) + 1)
    schemas = (onnx.defs.get_schema(op, at) for at in opsets if at >= min(_all_versions()[op]))
    return sorted({schema.since_version for schema in schemas if not schema.deprecated})


@cache
def cases_of(op, version, answers=ANSWERS):
    """Those that onnxruntime accepts. It fails for an attribute that the recipe never draws."""
    schema, opset = onnx.defs.get_schema(op, version), max(version, OLDEST_OPSET)
    oracle_opset = _ANSWERED_AT.get((op, version), opset)
    draw = Draw(schema, np.random.default_rng([zlib.crc32(op.encode()), version]))
    wanted, cases = answers + answers * len(schema.attributes) // 2, []
    for _ in range(10 * wanted):
        proto, feeds = RECIPES[op](draw)
        try:
            cases.append(Case(proto, opset, feeds, _answer(proto, oracle_opset, feeds)))
        except _REFUSALS:
            continue
        if len(cases) == wanted:
            break
    assert draw.named >= schema.attributes.keys(), schema.attributes.keys() - draw.named
    return cases


def _answer(proto, opset, feeds):
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output]
    graph = helper.make_graph([proto], "node", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return session(model, optimized=False).run(None, feeds)


class Draw:
    def __init__(self, schema, rng):
        self.schema, self.rng = schema, rng
        self.op, self.version = schema.name, schema.since_version
        self.named = set()

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(0, 1)

    def ints(self, low, high, *shape):
        return np.asarray(self.rng.integers(low, high + 1, shape))

    def floats(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def octets(self, *shape, dtype=np.uint8):
        return self.ints(0, 255, *shape).astype(dtype)

    def scales(self, *shape):
        return np.asarray(self.rng.uniform(0.2, 2, shape), np.float32)

    def dtype(self, position=0):
        """One that the input takes."""
        names = [name[7:-1] for name in self.schema.inputs[position].types]
        return np.dtype(self.pick(*(code for name, code in _TYPES.items() if name in names)))

    def tensor(self, *shape, dtype=None):
        """Whole numbers repeat, so that there are ties."""
        dtype = np.dtype(dtype or self.dtype())
        if dtype.kind == "f":
            return np.asarray(2 * self.floats(*shape), dtype)
        return self.ints(
            -4 if dtype.kind == "i" else 0, 1 if dtype.kind == "b" else 4, *shape
        ).astype(dtype)

    def axis(self, rank):
        return int(self.ints(-rank if self.version >= 11 else 0, rank - 1))

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.ints(1, rank)]
        return chosen - rank * self.flag() * (self.version >= 11)

    def node(self, *inputs, outputs=1, **named):
        self.named |= named.keys()
        formal = [each.name.lower() for each in self.schema.inputs]
        inputs, attributes = [*inputs, *[None] * (len(formal) - len(inputs))], {}
        for name, value in named.items():
            if attribute := self.schema.attributes.get(name):
                if value is not None and (attribute.required or self.rng.random() < 0.75):
                    attributes[name] = value.tolist() if isinstance(value, np.ndarray) else value
            elif name in formal:
                inputs[formal.index(name)] = value
        while inputs and inputs[-1] is None:
            inputs.pop()
        names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
        results = [f"y{at}" for at in range(min(outputs, self.schema.max_output))]
        feeds = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
        return onnx.helper.make_node(self.op, names, results, **attributes), feeds


# Elementwise operators. The later recipes replace the first for those that need their own.


@RECIPES.rule(*Trait.ELEMENTWISE.op_types, "Identity", "NonZero", "Size")
def _elementwise(d):
    dtype = d.dtype()
    count = d.schema.min_input if d.schema.max_input < 9 else d.pick(1, 2, 3)
    shapes = [(2, 3, 4), *(d.pick((2, 3, 4), (3, 1), (4,), ()) for _ in range(count - 1))]
    inputs = [d.tensor(*shape, dtype=dtype) for shape in shapes]
    if dtype.kind == "f":
        inputs[0].flat[:11] = 0, 0.5, -1.5, 2.5, 1, 1e-7, 200, -200, np.inf, -np.inf, np.nan
    elif d.op in ("Div", "Mod"):
        inputs[1] = np.where(inputs[1] == 0, 3, inputs[1])
    numbers = {name: float(d.scales()) for name in ("alpha", "beta", "gamma", "bias", "lambd")}
    flags = {name: d.flag() for name in ("fmod", "detect_negative", "detect_positive")}
    modes = {"approximate": d.pick("none", "tanh"), "direction": d.pick("LEFT", "RIGHT")}
    return d.node(*inputs, **numbers, **flags, **modes)


@RECIPES.rule("Pow")
def _power(d):
    base = d.tensor(3, 4)
    dtype = d.dtype(1) if d.version >= 12 else base.dtype
    exponent = d.tensor(*d.pick((), (4,)), dtype=dtype)
    return d.node(abs(base) + 1, exponent) if d.flag() else d.node(base, d.ints(0, 3).astype(dtype))


@RECIPES.rule("Where")
def _where(d):
    dtype = d.dtype(1)
    return d.node(d.tensor(3, 1), d.tensor(2, 3, 4, dtype=dtype), d.tensor(4, dtype=dtype))


@RECIPES.rule("Clip")
def _clip(d):
    x = d.tensor(3, 4)
    low, high = (d.pick(None, *d.tensor(3, 1, dtype=x.dtype)) for _ in range(2))
    return d.node(x, min=_scalar(low), max=_scalar(high))


def _scalar(array):
    return None if array is None else array.reshape(())


@RECIPES.rule("Cast", "CastLike")
def _cast(d):
    x, dtype = d.tensor(3, 4), np.dtype(d.pick(*_TYPES.values(), "f2"))
    x = x * x.dtype.type(d.pick(1, 25))
    x = abs(x) if dtype.kind == "u" else x
    like = [np.zeros(1, dtype)] if d.op == "CastLike" else []
    to = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return d.node(x, *like, to=to, saturate=d.flag(), round_mode=d.pick("up", "down", "nearest"))


@RECIPES.rule("Dropout")
def _dropout(d):
    return d.node(d.floats(3, 4), ratio=np.array(0.25, np.float32), seed=1)


# Shapes, and moving elements.


@RECIPES.rule("Shape")
def _shape(d):
    return d.node(d.tensor(2, 3, 4), start=int(d.ints(-5, 4)), end=int(d.ints(-5, 4)))


@RECIPES.rule("Constant")
def _constant(d):
    values = {
        "value": onnx.numpy_helper.from_array(d.floats(2, 3)),
        "value_float": 1.5,
        "value_floats": [1.5, 2.0],
        "value_int": 3,
        "value_ints": [3, 4],
    }
    d.named |= {*values, "sparse_value", "value_string", "value_strings"}  # No kernel takes these.
    name = d.pick(*(name for name in values if name in d.schema.attributes))
    return onnx.helper.make_node(d.op, [], ["y0"], **{name: values[name]}), {}


@RECIPES.rule("ConstantOfShape")
def _constant_of_shape(d):
    value = onnx.numpy_helper.from_array(d.tensor(1, dtype=d.pick(*_TYPES.values())))
    return d.node(d.ints(0, 3, d.pick(0, 1, 2)), value=value)


@RECIPES.rule("Range")
def _range(d):
    dtype = d.dtype()
    start, limit = d.tensor(dtype=dtype) * 3, d.tensor(dtype=dtype) * 3
    step = d.pick(1, 2, 3, 0.3 if dtype.kind == "f" else 1) * (
        1 if limit > start else d.pick(-1, -1, 1)
    )
    return d.node(start, limit, np.array(step, dtype), stash_type=1)


@RECIPES.rule("EyeLike")
def _eye_like(d):
    return d.node(d.tensor(3, 4), k=int(d.ints(-4, 4)), dtype=d.pick(1, 7))


@RECIPES.rule("Reshape")
def _reshape(d):
    x = d.tensor(2, d.pick(3, 3, 0), 4)
    shape = d.pick([0, -1], [4, 0, 2], [-1], [6, 4], [0, 5])
    return d.node(x, shape, allowzero=d.flag() * (shape != [0, -1]))


@RECIPES.rule("Flatten")
def _flatten(d):
    return d.node(d.tensor(2, 3, 4), axis=d.pick(3, d.axis(3), d.axis(3)))


@RECIPES.rule("Squeeze")
def _squeeze(d):
    axes = d.pick(None, [0], [2, 0], [-2] if d.version >= 11 else [2])
    nothing = d.version >= 13 and d.pick(0, 0, 1)
    return d.node(d.tensor(1, 3, 1, 2), axes=d.ints(0, 0, 0) if nothing else axes)


@RECIPES.rule("Unsqueeze")
def _unsqueeze(d):
    return d.node(d.tensor(3, 2), axes=d.axes(3)[:2])


@RECIPES.rule("Transpose")
def _transpose(d):
    return d.node(d.tensor(2, 3, 4), perm=d.rng.permutation(3))


@RECIPES.rule("Concat")
def _concat(d):
    x, axis = d.tensor(2, 3, 4), d.axis(3)
    return d.node(x, x.take(d.ints(0, 1, d.pick(0, 1, 2)), axis), axis=axis)


@RECIPES.rule("Split")
def _split(d):
    x, split = d.tensor(6, 6, d.pick(6, 8)), d.pick(None, [1, 2, 3], [0, 6, 0])
    return d.node(x, outputs=3, axis=d.axis(3), split=split, num_outputs=None if split else 3)


@RECIPES.rule("Slice")
def _slice(d):
    axes = d.axes(3)
    bounds = [-_FAR, -9, -2, -1, 0, 0, 1, 2, 9, _FAR]
    starts, ends = ([d.pick(*bounds) for _ in axes] for _ in range(2))
    steps = d.pick(None, [d.pick(1, 2, -1, -2) for _ in axes])
    return d.node(d.tensor(3, 4, 5), starts=starts, ends=ends, axes=d.pick(axes, None), steps=steps)


@RECIPES.rule("Expand")
def _expand(d):
    return d.node(d.tensor(3, 1), d.pick([2, 1, 4], [3, 4], [1], [0]))


@RECIPES.rule("Tile")
def _tile(d):
    return d.node(d.tensor(2, 3), d.ints(0, 3, 2))


@RECIPES.rule("Trilu")
def _trilu(d):
    return d.node(d.tensor(2, 3, 4), d.pick(None, d.ints(-4, 4)), upper=d.flag())


@RECIPES.rule("DepthToSpace", "SpaceToDepth")
def _blocks(d):
    return d.node(d.floats(2, 8, 2, 4), blocksize=2, mode=d.pick("DCR", "CRD"))


@RECIPES.rule("Pad")
def _pad(d):
    x = d.tensor(4, 5)
    axes = d.pick(None, d.axes(2)) if d.version >= 18 else None
    pads = d.ints(d.pick(0, -1), 2, 4 if axes is None else 2 * len(axes))
    mode = d.pick("constant", "reflect", "edge", "wrap" if d.version >= 19 else "constant")
    fill = d.pick(None, d.tensor(dtype=x.dtype))
    return d.node(x, pads=pads, mode=mode, value=1.5, constant_value=fill, axes=axes)


# Indices.


def _indices(d, *shape):
    """Into an axis of three."""
    return d.ints(-3 if d.version >= 11 else 0, 2, *shape)


@RECIPES.rule("Gather")
def _gather(d):
    return d.node(d.tensor(3, 4, 5), _indices(d, *d.pick((), (2,), (2, 2))), axis=d.axis(3))


@RECIPES.rule("GatherElements")
def _gather_elements(d):
    return d.node(d.tensor(3, 4, 3), _indices(d, *d.pick((3, 4, 3), (2, 2, 3))), axis=d.axis(3))


@RECIPES.rule("GatherND")
def _gather_nd(d):
    return d.node(d.tensor(3, 3, 4), _indices(d, 3, 2, d.pick(1, 2)), batch_dims=d.flag())


def _reduction(d):
    return d.pick("none", "add", "mul", *(("max", "min") if d.version >= 18 else ()))


@RECIPES.rule("Scatter", "ScatterElements")
def _scatter_elements(d):
    x, at = d.tensor(3, 3), (d.ints(0, 2) + np.array([[0, 1], [1, 2]])) % 3
    at -= 3 * d.flag() * (d.version >= 11)
    return d.node(x, at, d.tensor(2, 2, dtype=x.dtype), axis=d.axis(2), reduction=_reduction(d))


@RECIPES.rule("ScatterND")
def _scatter_nd(d):
    x, depth = d.tensor(3, 3, 2), d.pick(1, 2)
    at = np.stack([d.rng.permutation(3)[:2] for _ in range(depth)], 1) - 3 * d.flag()
    return d.node(x, at, d.tensor(2, *x.shape[depth:], dtype=x.dtype), reduction=_reduction(d))


@RECIPES.rule("OneHot")
def _one_hot(d):
    at, values = d.ints(-5 * (d.version >= 11), 5, 2, 3), d.tensor(2, dtype=d.pick("f4", "i8"))
    return d.node(at, np.array(d.pick(4, [4])), values, axis=d.pick(-1, d.axis(3)))


@RECIPES.rule("Compress")
def _compress(d):
    return d.node(d.tensor(3, 4), d.tensor(d.pick(2, 3), dtype="?"), axis=d.axis(2))


@RECIPES.rule("Unique")
def _unique(d):
    x = d.ints(0, 1, 5, 2) * d.ints(-1, 2, 5, 1)
    return d.node(x, outputs=d.pick(1, 4), axis=d.pick(None, d.axis(2)), sorted=d.flag())


# Along axes.


@RECIPES.rule(*Trait.REDUCTION.op_types)
def _reduce(d):
    shape = 2, d.pick(3, 3, 3, 1, 0), 4
    x = d.floats(*shape) * d.pick(1, 100) if "Log" in d.op else d.tensor(*shape)
    x, axes = abs(x) if d.op == "ReduceLogSum" else x, d.pick(None, d.axes(3), d.axes(3))
    return d.node(x, axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@RECIPES.rule("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax")
def _along_an_axis(d):
    flags = {"keepdims": d.flag(), "select_last_index": d.flag()}
    x = d.tensor(2, 3, 4)
    return d.node(x * x.dtype.type(d.pick(1, 50)), axis=d.axis(3), p=d.pick(1, 2), **flags)


@RECIPES.rule("TopK")
def _top_k(d):
    k = d.pick(1, 2, 3)
    k = k if d.version < 10 else [k]
    return d.node(d.tensor(3, 4, 5), outputs=2, k=k, axis=d.axis(3), largest=d.flag(), sorted=1)


@RECIPES.rule("CumSum", "CumProd")
def _running(d):
    return d.node(d.tensor(2, 3, 4), d.axis(3), exclusive=d.flag(), reverse=d.flag())


@RECIPES.rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss(d):
    rest, reduction = d.pick((), (2,)), d.pick("none", "sum", "mean")
    inputs = d.floats(9, 4, *rest), d.ints(0, 3, 9, *rest), d.pick(None, d.scales(4))
    return d.node(*inputs, outputs=d.pick(1, 2), reduction=reduction, ignore_index=1)


# Products.


@RECIPES.rule("MatMul")
def _matmul(d):
    a = d.tensor(*d.pick((4,), (3, 4), (2, 1, 3, 4)))
    return d.node(a, d.tensor(*d.pick((4,), (4, 2), (3, 4, 2)), dtype=a.dtype))


@RECIPES.rule("Gemm")
def _gemm(d):
    bias = d.pick(None, d.floats(3), d.floats(3, 1), d.floats(3, 3))
    numbers = {"alpha": d.pick(1.0, 0.5), "beta": d.pick(1.0, 0.0, 2.0)}
    return d.node(d.floats(3, 3), d.floats(3, 3), bias, transA=d.flag(), transB=d.flag(), **numbers)


@RECIPES.rule("Einsum")
def _einsum(d):
    equation = d.pick("bij,bjk->bik", "...ij,...kj", "bji,bAi", "bii,bjk -> kb", "i...,j...->...")
    return d.node(d.floats(2, 3, 3), d.floats(2, 3, 3), equation=equation)


@RECIPES.rule("Det")
def _determinant(d):
    return d.node(d.floats(*d.pick((), (2,)), 3, 3))


@RECIPES.rule("Attention")
def _attention(d):
    heads, past = d.pick(1, 2), d.pick(0, 2)
    inputs = [d.floats(2, 2, 3, 4), d.floats(2, heads, 3, 4), d.floats(2, heads, 3, 4)]
    named = {"q_num_heads": None, "kv_num_heads": None, "softmax_precision": 1}
    if d.flag():
        inputs = [x.swapaxes(1, 2).reshape(2, 3, -1) for x in inputs]
        named |= {"q_num_heads": 2, "kv_num_heads": heads}
    inputs.append(d.pick(None, d.floats(3, 3 + past), np.tri(3, 3 + past, 1, bool)))
    inputs += [d.floats(2, heads, past, 4) for _ in range(past)]
    named |= {"left_window_size": d.pick(-1, 0, 1), "right_window_size": d.pick(-1, 0, 1)}
    named |= {"scale": 0.3, "softcap": d.pick(0.0, 1.5), "qk_matmul_output_mode": d.pick(0, 1, 3)}
    return d.node(*inputs, outputs=4 if past else 1, is_causal=d.flag(), **named)


@RECIPES.rule("RotaryEmbedding")
def _rotary(d):
    x, turned = d.floats(*d.pick((2, 2, 3, 4), (2, 3, 8))), d.pick(0, 2, 4)
    positions = d.pick(None, d.ints(0, 4, 2, 3))
    shape = (*((2, 3) if positions is None else (5,)), (turned or 4) // 2)
    named = {"interleaved": d.flag(), "num_heads": 2, "rotary_embedding_dim": turned}
    return d.node(x, d.floats(*shape), d.floats(*shape), positions, **named)


# Normalisations.


@RECIPES.rule("BatchNormalization")
def _batch_norm(d):
    spatial, training = d.flag() or d.version > 7, d.pick(0, 0, 1) * (d.version >= 14)
    shape = (3,) if spatial else (3, 4)
    inputs = d.floats(2, 3, 4), *(d.floats(*shape) for _ in range(3)), d.scales(*shape)
    named = {"epsilon": 0.1, "momentum": 0.7, "spatial": int(spatial), "training_mode": training}
    return d.node(*inputs, outputs=3 if training else 1, **named)


@RECIPES.rule("InstanceNormalization", "GroupNormalization")
def _group_norm(d):
    inputs = d.floats(2, 4, 3, 2), d.floats(4), d.floats(4)
    return d.node(*inputs, epsilon=0.1, num_groups=d.pick(1, 2), stash_type=1)


@RECIPES.rule("LayerNormalization", "RMSNormalization")
def _layer_norm(d):
    x, axis = d.floats(2, 3, 4), d.axis(3)
    count = d.pick(1, d.schema.max_input - 1)
    weights = [d.floats(*d.pick(x.shape[axis:], (4,))) for _ in range(count)]
    return d.node(x, *weights, outputs=d.pick(1, 3), axis=axis, epsilon=0.1, stash_type=1)


@RECIPES.rule("MeanVarianceNormalization")
def _mean_variance(d):
    return d.node(d.floats(3, 2, 5, 6), axes=d.pick([0, 2, 3], [2, 3], [1, 2, 3], [3]))


@RECIPES.rule("LRN")
def _local_response(d):
    return d.node(d.floats(2, 6, 2, 3), size=d.pick(1, 3, 5), alpha=0.3, beta=0.6, bias=1.5)


# Windows.


def _window(d, rank):
    kernel = d.ints(1, 3, rank)
    padding = d.pick("NOTSET", "NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    return {
        "kernel_shape": kernel,
        "auto_pad": padding,
        "strides": d.ints(1, 3, rank),
        "dilations": d.ints(1, 2, rank),
        "pads": d.rng.integers(np.tile(kernel, 2)) if padding == "NOTSET" else None,
    }


@RECIPES.rule("AveragePool", "LpPool", "MaxPool")
def _pool(d):
    rank = d.pick(1, 2)
    flags = {name: d.flag() for name in ("ceil_mode", "count_include_pad", "storage_order")}
    x = d.floats(2, 2, *d.ints(5, 8, rank))
    return d.node(x, outputs=d.pick(1, 2), p=d.pick(1, 2, 3), **_window(d, rank), **flags)


@RECIPES.rule("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def _global_pool(d):
    return d.node(d.floats(2, 3, *d.ints(1, 4, d.pick(1, 2, 3))), p=d.pick(1, 2, 3))


@RECIPES.rule("Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
def _convolution(d):
    rank, groups = d.pick(1, 2), d.pick(1, 2)
    named = _window(d, rank) | {"group": groups}
    image, filters = (2, 2 * groups, *d.ints(5, 8, rank)), (2 * groups, 2, *named["kernel_shape"])
    if d.op == "ConvInteger":
        return d.node(d.octets(*image), d.octets(*filters), d.octets(), d.octets(), **named)
    if d.op == "QLinearConv":
        x, w = _quantized(d, *image), _quantized(d, *filters)
        return d.node(*x, *w, 200 * d.scales(), d.octets(), **named)
    if d.op == "ConvTranspose":
        named["output_padding"] = d.pick(None, d.rng.integers(named["strides"]))
        named["output_shape"] = d.pick(None, None, np.array(image[2:]) * named["strides"])
    bias = d.pick(None, d.floats(2 * groups))
    return d.node(d.floats(*image), d.floats(*filters), bias, **named)


@RECIPES.rule("Resize", "Upsample")
def _resize(d):
    factors = (1, 1.5, 2, 3) if d.op == "Upsample" else (0.5, 0.75, 1, 1.3, 1.5, 2, 3)
    x = d.floats(1, 2, 5, 8) if d.pick(0, 1, 1) else d.octets(1, 2, 5, 8)
    scales = np.array([1, 1, d.pick(*factors), d.pick(*factors)], np.float32)
    if d.version < 11:
        return d.node(x, scales=scales, mode=d.pick("nearest", "linear"))
    nothing = np.zeros(0, np.float32) if d.version < 13 else None
    sizes = d.pick(None, np.array([1, 2, *d.ints(1, 12, 2)]))
    axes = d.pick(None, [2, 3]) if d.version >= 18 else None
    first = 2 if axes else 0
    transformations = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transformations += ["tf_half_pixel_for_nn"] * (d.version < 13)
    transformations += ["half_pixel_symmetric"] * (d.version >= 19)
    return d.node(
        x,
        roi=nothing,
        scales=scales[first:] if sizes is None else nothing,
        sizes=None if sizes is None else sizes[first:],
        axes=axes,
        mode=d.pick("nearest", "linear", "cubic"),
        coordinate_transformation_mode=d.pick(*transformations),
        nearest_mode=d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        cubic_coeff_a=-0.5,
        exclude_outside=d.flag(),
        extrapolation_value=2.0,
        antialias=d.flag(),
        keep_aspect_ratio_policy=d.pick("stretch", "not_larger", "not_smaller") if axes else None,
    )


@RECIPES.rule("GridSample")
def _grid_sample(d):
    mode = d.pick("nearest", "bilinear" if d.version < 20 else "linear")
    named = {"padding_mode": d.pick("zeros", "border", "reflection"), "align_corners": d.flag()}
    return d.node(d.floats(2, 2, 4, 5), d.floats(2, 3, 2, 2), mode=mode, **named)


# Quantized operators.


def _quantized(d, *shape):
    return d.octets(*shape), d.scales(), d.octets()


@RECIPES.rule("DequantizeLinear", "QuantizeLinear")
def _quantize(d):
    dtype, axis = d.pick(np.uint8, np.int8), d.axis(2)
    blocks = [4, 4]
    blocks[axis] = 2
    shape = d.pick(*[(), (4,), blocks][: 1 + (d.version >= 13) + (d.version >= 21)])
    x = 40 * d.floats(4, 4) if d.op == "QuantizeLinear" else d.octets(4, 4, dtype=dtype)
    inputs = x, d.scales(*shape), d.pick(None, d.octets(*shape, dtype=dtype))
    made = np.dtype(dtype if d.op == "QuantizeLinear" else np.float32)
    named = {"output_dtype": onnx.helper.np_dtype_to_tensor_dtype(made), "saturate": 1}
    return d.node(*inputs, axis=axis, block_size=2 * (shape is blocks), precision=0, **named)


@RECIPES.rule("DynamicQuantizeLinear")
def _dynamic_quantize(d):
    return d.node(d.floats(3, 4) + d.pick(0, 5, -5), outputs=3)


@RECIPES.rule("MatMulInteger")
def _matmul_integer(d):
    zeros = d.pick((), (d.octets(), d.octets()), (d.octets(), d.octets(2)))
    return d.node(d.octets(3, 4), d.octets(4, 2), *zeros)


@RECIPES.rule("QLinearMatMul")
def _qlinear_matmul(d):
    return d.node(*_quantized(d, 3, 4), *_quantized(d, 4, 2), 200 * d.scales(), d.octets())
