"""The values that fit together in each operator, by their names or positions in its schema.

A function gets a `Draw`. What it gives as None is left out of the node. An attribute that it does
not mention is drawn from ATTRIBUTES.
"""

import math
from dataclasses import dataclass

import numpy as np

from lowtide.graph.onnx.operators import FAR
from lowtide.graph.onnx.traits import Trait
from lowtide.graph.rule_table import RuleTable

_FLAGS = """
    allowzero antialias ceil_mode count_include_pad exclude_outside exclusive interleaved is_causal
    keepdims largest noop_with_empty_axes reverse saturate sorted spatial storage_order
    training_mode transA transB upper
    """.split()  # noqa: SIM905
_FACTORS = [1.7, 0.4, 1.0, 0.0, -0.6]

ATTRIBUTES = {
    **dict.fromkeys(_FLAGS, (0, 1)),
    **dict.fromkeys(("alpha", "beta", "gamma", "value", "extrapolation_value"), _FACTORS),
    **dict.fromkeys(("left_window_size", "right_window_size"), (-1, 0, 1, 2)),
    **dict.fromkeys(("stash_type", "softmax_precision", "to"), (1, 11)),
    **dict.fromkeys(("DepthToSpace.mode", "SpaceToDepth.mode"), ("CRD", "DCR")),
    **dict.fromkeys(
        ("ScatterElements.reduction", "ScatterND.reduction"), ("none", "add", "mul", "max", "min")
    ),
    "Pad.mode": ["constant", "edge", "reflect", "wrap"],
    "Resize.mode": ["nearest", "linear", "cubic"],
    "approximate": ["none", "tanh"],
    "auto_pad": ["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"],
    "blocksize": [1, 2, 3],
    "coordinate_transformation_mode": [
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
        *("asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
    ],
    "cubic_coeff_a": [-0.5, -0.75],
    "epsilon": [1e-5, 0.3],
    "group": [1, 2, 3],
    "ignore_index": [-100, -1, 0, 1],
    "keep_aspect_ratio_policy": ["stretch", "not_larger", "not_smaller"],
    "max": [0.7, -0.4],
    "min": [-0.6, 0.2],
    "momentum": [0.5, 0.9],
    "nearest_mode": ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    "num_groups": [1, 2, 3],
    "qk_matmul_output_mode": [0, 1, 2, 3],
    "ratio": [0.0, 0.3],
    "reduction": ["none", "sum", "mean"],
    "round_mode": ["up", "down", "nearest"],
    "scale": [0.3, 1.0, 1.6],
    "seed": [0, 7],
    "softcap": [0.0, 0.8, 3.0, -1.0],
}

OPERANDS = RuleTable()


@dataclass(frozen=True)
class Floats:
    """An input to take the gradient for."""

    shape: tuple
    low: float = -2
    high: float = 2

    def array(self, rng, dtype):
        """The numbers are evenly spaced, so that none tie."""
        count = math.prod(self.shape)
        shares = (np.array(rng.sample(range(count), count)) + rng.uniform(0.2, 0.8)) / max(count, 1)
        numbers = self.low + shares * (self.high - self.low)
        return numbers.astype(dtype).reshape(self.shape)


def _positive(shape):
    return Floats(shape, 0.5, 2)


def _given(d, **values):
    return {name: value if d.gives(name) else None for name, value in values.items()}


def _axis(d, rank, default):
    """The attribute, and the axis that it or its default stands for."""
    given = d.axis(rank) if d.gives("axis") else None
    return given, (default if given is None else given) % rank


def _with(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


_DOMAINS = {
    **dict.fromkeys(("Acos", "Asin", "Atanh"), (-0.8, 0.8)),
    **dict.fromkeys(("Log", "Reciprocal", "Sqrt"), (0.5, 3)),
    **dict.fromkeys(("HardSigmoid", "HardSwish"), (-5, 5)),
    "Acosh": (1.3, 3),
    "Tan": (-1, 1),
}
_UNARY = """
    Abs Asinh Atan Cast Celu Cos Cosh Elu Erf Exp Gelu Identity LeakyRelu Mish Neg Relu Selu
    Sigmoid Sin Sinh Softplus Softsign Swish Tanh
    """.split()  # noqa: SIM905


@OPERANDS.rule(*_UNARY, *_DOMAINS)
def _unary(d):
    return {0: Floats(d.shape(d.rank()), *_DOMAINS.get(d.schema.name, ()))}


@OPERANDS.rule("Add", "Sub", "Mul", "Div", "Pow", "CastLike")
def _binary(d):
    a, b = (d.broadcast(d.shape(d.rank()), name) for name in "ab")
    if d.schema.name == "Pow" and d.chance("whole"):
        return {0: Floats(a), 1: d.integers("Y", b, 0, 4) * d.fixed("type").choice([1, 1.0])}
    return {
        0: _positive(a) if d.schema.name == "Pow" else Floats(a),
        1: _positive(b) if d.schema.name == "Div" else Floats(b),
    }


@OPERANDS.rule("Max", "Mean", "Min", "Sum")
def _variadic(d):
    count = d.fixed("count").randint(1, 3)
    return {0: [Floats(d.broadcast(d.shape(d.rank()), at)) for at in range(count)]}


@OPERANDS.rule("PRelu")
def _prelu(d):
    return {0: Floats(shape := d.shape(d.rank())), 1: Floats(d.broadcast(shape, "slope"))}


@OPERANDS.rule("Where")
def _where(d):
    condition, a, b = (d.broadcast(d.shape(d.rank()), name) for name in "cab")
    return {0: d.integers("condition", condition, 0, 2) > 0, 1: Floats(a), 2: Floats(b)}


@OPERANDS.rule("Clip")
def _clip(d):
    bounds = _given(d, min=Floats((), -2, 1), max=Floats((), -1, 2))
    return _unary(d) | ({} if d.schema.attributes else bounds)


@OPERANDS.rule("Dropout")
def _dropout(d):
    """Only a seed makes two sessions drop the same elements."""
    trains = d.gives("seed") and d.setting("training_mode").random() < 0.7
    ratio = d.setting("ratio").choice(ATTRIBUTES["ratio"])
    return _unary(d) | _given(d, ratio=ratio, training_mode=trains)


@OPERANDS.rule("Expand")
def _expand(d):
    own, wanted = (d.broadcast(d.shape(d.rank()), name) for name in "ab")
    return {0: Floats(own), 1: list(wanted)}


@OPERANDS.rule("MatMul")
def _matmul(d):
    batch, (m, k, n) = d.shape(d.rank(0, 2), "batch"), d.shape(3)
    a = (k,) if d.free("a", 0.05).random() < 0.2 else (*d.broadcast(batch, "a"), m, k)
    b = (k,) if d.free("b", 0.05).random() < 0.2 else (*d.broadcast(batch, "b"), k, n)
    return {0: Floats(a), 1: Floats(b)}


@OPERANDS.rule("Gemm")
def _gemm(d):
    m, k, n = d.shape(3)
    a, b = (k, m) if d.attribute("transA") else (m, k), (n, k) if d.attribute("transB") else (k, n)
    return {0: Floats(a), 1: Floats(b)} | _given(d, C=Floats(d.broadcast((m, n), "C")))


@OPERANDS.rule("Einsum")
def _einsum(d):
    rng, batch = d.fixed("equation"), d.shape(d.rank(0, 2), "batch")
    dots = "..." if d.chance("ellipsis") else ""
    terms = ["".join(rng.choices("abcD", k=rng.randint(0, 3))) for _ in range(rng.randint(1, 3))]
    letters = sorted(set("".join(terms)))
    result = "->" + dots + "".join(rng.sample(letters, rng.randint(0, len(letters))))

    def operand(at, term):
        def size(name, whole):
            return 1 if d.free(f"{at} {name}").random() < 0.15 else whole

        leading = [size(axis, whole) for axis, whole in enumerate(batch)] if dots else []
        return Floats((*leading, *(size(letter, d.size(letter)) for letter in term)), -1.2, 1.2)

    equation = ",".join(dots + term for term in terms) + result * d.chance("explicit", 0.7)
    return {0: [operand(*each) for each in enumerate(terms)], "equation": equation}


@OPERANDS.rule(*Trait.REDUCTION.op_types - {"ReduceProd"})
def _reduction(d):
    shape = d.shape(d.rank())
    x = _positive(shape) if d.schema.name == "ReduceLogSum" else Floats(shape)
    return {0: x} | _given(d, axes=d.axes(len(shape), least=0))


@OPERANDS.rule("Softmax", "LogSoftmax", "Flatten")
def _along_an_axis(d):
    return {0: Floats(d.shape(d.rank(2)))} | _given(
        d, axis=d.axis(2 if d.chance("low") else d.rank(2))
    )


@OPERANDS.rule("CumSum")
def _running_sum(d):
    return {0: Floats(d.shape(rank := d.rank(1))), 1: d.axis(rank)}


@OPERANDS.rule("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss(d):
    shape, classes = d.shape(d.rank(1, 3)), d.size("classes", 2)
    labels = d.integers(d.schema.inputs[1].name, shape, 0, classes)
    if (ignored := d.attribute("ignore_index")) is not None:
        labels.flat[1::3] = ignored
    weights = _given(d, **dict.fromkeys(("weight", "weights"), _positive((classes,))))
    labels = labels.astype(d.fixed("index").choice([np.int32, np.int64]))
    return {0: Floats((shape[0], classes, *shape[1:])), 1: labels} | weights


@OPERANDS.rule("LayerNormalization", "RMSNormalization")
def _layer_norm(d):
    shape = d.shape(d.rank(1))
    given, axis = _axis(d, len(shape), -1)

    def affine(name):
        return Floats(d.broadcast(shape, name) if d.chance("broadcast") else shape[axis:])

    return {0: Floats(shape), 1: affine("scale"), "axis": given} | _given(d, B=affine("B"))


@OPERANDS.rule("BatchNormalization", "GroupNormalization", "InstanceNormalization")
def _channel_norm(d):
    shape = d.shape(d.rank(3 if d.schema.name == "InstanceNormalization" else 1))
    channels = d.attribute("num_groups", 1) * shape[1] if shape[1:] else 1
    vector = (d.attribute("num_groups") if d.schema.since_version == 18 else channels,)
    if d.attribute("spatial", 1) == 0:
        vector += shape[2:]
    x = Floats(_with(shape, 1, channels) if shape[1:] else shape)
    inputs = dict(enumerate([x, *[Floats(vector)] * 3, _positive(vector)]))
    if "training_mode" in d.schema.attributes:
        inputs["output_count"] = 3 if d.attribute("training_mode") else 1
    return inputs


@OPERANDS.rule("Reshape")
def _reshape(d):
    shape, rng = d.shape(d.rank(1)), d.setting("shape")
    wanted = rng.choice([[-1], [0, -1], [1, -1, 1], list(shape[::-1]), [math.prod(shape)]])
    return {0: Floats(shape), 1: wanted}


@OPERANDS.rule("Squeeze")
def _squeeze(d):
    axes = d.axes(rank := d.rank(1))
    ones = {axis % rank for axis in axes}
    shape = tuple(1 if axis in ones else size for axis, size in enumerate(d.shape(rank)))
    return {0: Floats(shape)} | _given(d, axes=axes)


@OPERANDS.rule("Unsqueeze")
def _unsqueeze(d):
    axes = d.axes(rank := d.rank(1))
    return {0: Floats(d.shape(rank - len(axes))), "axes": axes}


@OPERANDS.rule("Transpose")
def _transpose(d):
    rank = d.rank(1)
    return {0: Floats(d.shape(rank))} | _given(d, perm=d.fixed("perm").sample(range(rank), rank))


def _parts(d, least=0):
    count = d.fixed("parts").randint(1, 3)
    return [d.size(f"part {at}", least, 3) for at in range(count)]


@OPERANDS.rule("Concat")
def _concat(d):
    axis, shape = d.axis(rank := d.rank(1)), d.shape(rank)
    return {0: [Floats(_with(shape, axis % rank, size)) for size in _parts(d)], "axis": axis}


@OPERANDS.rule("Split")
def _split(d):
    shape, parts = d.shape(d.rank(1)), _parts(d, 1)
    given, axis = _axis(d, len(shape), 0)
    is_counted = "num_outputs" in d.schema.attributes and not d.gives("split")
    size = sum(parts) if d.gives("split") else len(parts) * parts[0]
    size -= is_counted and parts[0] > 1 and d.chance("uneven")
    return _given(d, split=parts) | {
        0: Floats(_with(shape, axis, size)),
        "axis": given,
        "num_outputs": len(parts) if is_counted else None,
        "output_count": len(parts),
    }


@OPERANDS.rule("Tile")
def _tile(d):
    return {0: Floats(d.shape(rank := d.rank(1, 3))), 1: d.integers("repeats", (rank,), 1, 4)}


@OPERANDS.rule("DepthToSpace", "SpaceToDepth")
def _blocks(d):
    block, shape = d.attribute("blocksize"), [d.size(axis, 1, 2) for axis in range(4)]
    factors = (1, block**2, 1, 1) if d.schema.name == "DepthToSpace" else (1, 1, block, block)
    return {0: Floats(tuple(np.multiply(shape, factors).tolist()))}


@OPERANDS.rule("Trilu")
def _triangle(d):
    return {0: Floats(d.shape(d.rank(2)))} | _given(d, k=d.integers("k", (), -3, 4))


def _listed_axes(d, rank):
    """The setting `axes`, and the axes that it or its absence stands for."""
    given = d.axes(rank) if d.gives("axes") else None
    return given, [axis % rank for axis in given or range(rank)]


@OPERANDS.rule("Slice")
def _slice(d):
    given, axes = _listed_axes(d, rank := d.rank(1, 3))

    def listed(name, *choices):
        return d.setting(name).choices(choices, k=len(axes))

    steps = listed("steps", 1, 1, 2, 3, -1, -2) if d.gives("steps") else None
    lows, highs = listed("starts", -99, -3, 0, 0, 1, 2), listed("ends", -1, 2, 3, 99, FAR)
    signs = zip(lows, highs, steps or [1] * len(axes), strict=True)
    starts, ends = zip(*((a, b) if step > 0 else (b, a) for a, b, step in signs), strict=True)
    settings = {"starts": list(starts), "ends": list(ends), "axes": given, "steps": steps}
    return {0: Floats(d.shape(rank, least=2))} | settings


@OPERANDS.rule("Pad")
def _pad(d):
    given, axes = _listed_axes(d, rank := d.rank(1, 3))
    pads = d.integers("pads", (2 * len(axes),), -d.chance("crops", 0.3), 3).tolist()
    value = _given(d, constant_value=Floats(()))
    return {0: Floats(d.shape(rank, least=3)), "pads": pads, "axes": given} | value


def _indices(d, shape, size):
    dtype = np.int32 if d.chance("int32") and "ND" not in d.schema.name else np.int64
    return d.integers("indices", shape, -size, size).astype(dtype)


@OPERANDS.rule("Gather")
def _gather(d):
    shape = d.shape(d.rank(1, 3))
    given, axis = _axis(d, len(shape), 0)
    indices = _indices(d, d.shape(d.rank(0, 2, "depth"), "indices"), size := max(shape[axis], 1))
    return {0: Floats(_with(shape, axis, size)), 1: indices, "axis": given}


@OPERANDS.rule("GatherElements", "ScatterElements")
def _elements(d):
    shape = d.shape(d.rank(1, 3), least=2)
    given, axis = _axis(d, len(shape), 0)
    counts = tuple(d.size(f"count {at}", 1, size) for at, size in enumerate(shape))
    indices = _indices(d, counts, shape[axis])
    return {0: Floats(shape), 1: indices, 2: Floats(counts), "axis": given}


@OPERANDS.rule("GatherND", "ScatterND")
def _rows(d):
    shape = d.shape(d.rank(1), least=2)
    batch = d.fixed("batch").randrange(len(shape)) if d.gives("batch_dims") else None
    skipped = batch or 0
    stop = skipped + d.free("depth", 0.1).randint(1, len(shape) - skipped)
    cells = np.array(list(np.ndindex(shape[skipped:stop])))
    counts = (*shape[:skipped], *d.shape(d.rank(0, 2, "counts"), "counts"))
    chosen = d.integers("indices", counts, 0, len(cells))
    indices = cells[chosen] - d.chance("negative") * np.array(shape[skipped:stop])
    updates = Floats((*chosen.shape, *shape[stop:]))
    return {0: Floats(shape), 1: indices, 2: updates, "batch_dims": batch}


@OPERANDS.rule("TopK")
def _top(d):
    shape = d.shape(d.rank(1), least=2)
    k = d.setting("K").randint(1, 2)
    return {0: Floats(shape), 1: [k], "k": k, "axis": _axis(d, len(shape), -1)[0]}


@OPERANDS.rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(d):
    return {0: Floats(d.shape(d.rank(3)))}


@OPERANDS.rule("AveragePool", "Conv", "ConvTranspose", "MaxPool")
def _windows(d):
    count, group = d.free("rank", 0.05).choice([1, 1, 2, 2, 3]), d.attribute("group", 1)

    def drawn(name, low, high):
        return [d.fixed(f"{name} {axis}").randint(low, high) for axis in range(count)]

    kernel = [d.size(f"kernel {axis}", 1, 3) for axis in range(count)]
    kernel = drawn("kernel", 1, 3) if d.gives("kernel_shape") or d.chance("fixed") else kernel
    pads = [min(a, b - 1) for a, b in zip(drawn(0, 0, 2) + drawn(1, 0, 2), kernel * 2, strict=True)]
    settings = _given(
        d,
        kernel_shape=kernel,
        strides=drawn("strides", 1, d.fixed("widest").choice([2, 3, 5])),
        dilations=drawn("dilations", 1, 2),
        pads=pads if d.attribute("auto_pad", "NOTSET") == "NOTSET" else None,
    )
    strides = settings["strides"] or [1] * count
    spans = (np.array(kernel) - 1) * (settings["dilations"] or 1) + 1
    sizes = [int(span) + d.size(f"size {axis}", 0, 5 - count) for axis, span in enumerate(spans)]
    reads, writes = d.size("reads", 1, 2), d.size("writes", 1, 2)
    weights = (group * writes, reads)
    if d.schema.name == "ConvTranspose":
        weights, sizes = (group * reads, writes), [d.size(f"size {a}", 1, 3) for a in range(count)]
        whole = (np.array(sizes) - 1) * strides + spans
        settings |= _given(
            d,
            output_padding=(np.array(drawn("extra", 0, 2)) % strides).tolist(),
            output_shape=np.maximum(whole + drawn("cut", -2, 1), 1).tolist(),
        )
    x = Floats((d.size("batch", 1, 2), group * reads, *sizes))
    operands = {0: x, 1: Floats((*weights, *kernel), -1, 1)}
    return operands | settings | _given(d, B=Floats((group * writes,)))


@OPERANDS.rule("Resize")
def _resize(d):
    rank = d.free("rank", 0.03).choice([2, 4, 4])
    shape = tuple(d.size(axis, 1, 5 if axis >= rank - 2 else 2) for axis in range(rank))
    given = (
        d.fixed("axes").choice([[-2, -1], [rank - 1, rank - 2], [-1]]) if d.gives("axes") else None
    )
    axes = [axis % rank for axis in given or range(rank)]

    def listed(name, choices, others):
        rng = d.setting(name)
        return [rng.choice(choices) if axis >= rank - 2 else others[axis] for axis in axes]

    scales = np.float32(listed("scales", [0.6, 0.75, 1, 1.1, 1.5, 2, 3], [1, 1]))
    sizes = listed("sizes", range(1, 8), shape) if d.gives("sizes") else None
    region = listed("roi", [0, 0.2, -0.3], [0.0, 0.0]) + listed("roi", [1, 0.7, 1.4], [1.0, 1.0])
    crops = d.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    nothing = np.float32([])
    return {
        0: Floats(shape),
        "roi": np.float32(region) if crops else nothing if d.gives("roi") else None,
        "scales": scales if sizes is None else nothing if d.gives("scales") else None,
        "sizes": sizes,
        "axes": given,
    }


@OPERANDS.rule("RotaryEmbedding")
def _rotary(d):
    batch, heads, rows, half = (d.size(name, 1, 3) for name in ("batch", "heads", "rows", "half"))
    turned = d.fixed("turned").randint(0, half) if d.gives("rotary_embedding_dim") else None
    is_packed = d.gives("num_heads") and d.chance("packed")
    shape = (batch, rows, heads * 2 * half) if is_packed else (batch, heads, rows, 2 * half)
    table = (*((4,) if d.gives("position_ids") else (batch, rows)), turned or half)

    def angles(name):
        return Floats(table) if d.chance("learned", 0.3) else d.integers(name, table, -9, 9) / 8

    return _given(
        d, num_heads=heads, position_ids=d.integers("position_ids", (batch, rows), 0, 4)
    ) | {
        0: Floats(shape),
        1: angles("cos_cache"),
        2: angles("sin_cache"),
        "rotary_embedding_dim": turned and 2 * turned,
    }


@OPERANDS.rule("Attention")
def _attention(d):
    is_packed = d.gives("q_num_heads")
    key_heads, group = (d.free(n, 0 if is_packed else 0.3).randint(1, 2) for n in ("kv", "group"))
    batch, rows, keys = (d.size(name, 1, 3) for name in ("batch", "rows", "keys"))
    depth, width = (d.free(name, 0.15).randint(1, 3) for name in ("depth", "width"))
    keys = rows if d.chance("self") else keys
    past = d.size("past", 0, 2) if d.gives("past_key") else None
    heads, length = key_heads * group, keys + (past or 0)

    def tensor(heads, rows, width):
        return Floats((batch, rows, heads * width) if is_packed else (batch, heads, rows, width))

    lengths = d.integers("nonpad_kv_seqlen", (batch,), 0, length + 1) if past is None else None
    columns = length - (length > 1 and d.free("short").random() < 0.2)
    mask = _mask(d, (*d.broadcast((batch, heads, rows), "mask"), columns))
    inputs = {
        0: tensor(heads, rows, depth),
        1: tensor(key_heads, keys, depth),
        2: tensor(key_heads, keys, width),
        "past_key": None if past is None else Floats((batch, key_heads, past, depth)),
        "past_value": None if past is None else Floats((batch, key_heads, past, width)),
        "q_num_heads": heads if is_packed else None,
        "kv_num_heads": key_heads if is_packed else None,
    }
    return inputs | _given(d, attn_mask=mask, nonpad_kv_seqlen=lengths)


def _mask(d, shape):
    """At these sizes, many a row is hidden altogether."""
    is_seen = d.integers("attn_mask", shape, 0, 3) > 0
    return d.fixed("mask").choice(
        [
            Floats(shape),
            is_seen,
            np.where(is_seen, 0.5, -np.inf),
            np.where(is_seen, 0, -100.0),
            np.where(is_seen, 0, -1e30),
            np.where(is_seen, 0, float(np.finfo(np.float32).min)),
        ]
    )
