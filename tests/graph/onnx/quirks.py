"""Two small models with a peak to chunk, and the ways in which real files differ from them."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tests.onnx_models import Sketch

FLOAT = TensorProto.FLOAT


@dataclass
class Case:
    """A model whose first input is `x`, and a maker for each other input, given x's shape."""

    model: onnx.ModelProto
    shape: tuple
    other_shape: tuple
    extras: dict = field(default_factory=dict)

    @property
    def graph(self):
        return self.model.graph

    def feeds(self, shape=None):
        shape = shape or self.shape
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        return {"x": x, **{name: make(shape) for name, make in self.extras.items()}}

    def node(self, op_type):
        return next(node for node in self.graph.node if node.op_type == op_type)

    def weight(self, name, value):
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, op_type, inputs, *outputs, **attributes):
        self.graph.node.append(helper.make_node(op_type, inputs, outputs, **attributes))
        return outputs[0]

    def takes(self, name, kind, make):
        self.graph.input.append(helper.make_value_info(name, kind))
        self.extras[name] = make

    def returns(self, name, kind):
        self.graph.output.append(helper.make_value_info(name, kind))

    def before(self, build):
        """Puts what `build` adds between x and its readers. It must give x's values back."""
        nodes = list(self.graph.node)
        del self.graph.node[:]
        made = build("x")
        for node in nodes:
            node.input[:] = [made if name == "x" else name for name in node.input]
        self.graph.node.extend(nodes)

    def imports(self, domain, version=1):
        self.model.opset_import.append(helper.make_opsetid(domain, version))

    @property
    def opset(self):
        return self.model.opset_import[0].version


def attention(opset=18):
    s = Sketch(opset)
    x = s.input("x", "batch", "tokens", 8)
    q, k, v = (s.MatMul(x, s.weight(8, 8)) for _ in range(3))
    scores = s.Mul(s.MatMul(q, s.Transpose(k, perm=[0, 2, 1])), 0.35)
    mixed = s.Add(s.MatMul(s.Softmax(scores, axis=2), v), x)
    y = s.MatMul(s.Relu(s.MatMul(mixed, s.weight(8, 128))), s.weight(128, 8))
    return _case(s.model(y), (2, 512, 8), (3, 37, 8))


def convolutions(opset=18):
    s = Sketch(opset)
    x = s.input("x", "batch", 3, "height", "width")
    h = s.Conv(x, s.weight(32, 3, 3, 3), s.weight(32), pads=[1] * 4)
    h = s.BatchNormalization(h, *(s.constant(np.full(32, v, "f")) for v in (1.1, 0.1, 0.2, 0.9)))
    h = s.MaxPool(s.Relu(h), kernel_shape=[2, 2], strides=[2, 2])
    return _case(s.model(s.Conv(h, s.weight(2, 32, 1, 1))), (1, 3, 128, 96), (2, 3, 38, 22))


def _case(model, *shapes):
    helper.set_model_props(model, {"author": "me"})
    model.doc_string, model.producer_name, model.model_version = "A model.", "sketch", 7
    model.graph.doc_string = "A graph."
    for at, dim in enumerate(model.graph.output[0].type.tensor_type.shape.dim):
        if dim.dim_param.startswith("unk"):
            dim.dim_param = f"out{at}"
    return Case(model, *shapes)


def with_quirks(base, names):
    case = base()
    for name in names.split():
        QUIRKS[name](case)
    return case


def tensor(kind=FLOAT, shape=None):
    return helper.make_tensor_type_proto(kind, shape)


def dims(value):
    return value.type.tensor_type.shape.dim


def dynamic_dims(case):
    values = (*case.graph.input, *case.graph.output)
    return [dim for value in values for dim in dims(value) if dim.dim_param]


QUIRKS = {}


def quirk(function):
    QUIRKS[function.__name__] = function
    return function


def _at_opset(opset, ir_version):
    def change(case):
        case.model.opset_import[0].version, case.model.ir_version = opset, ir_version
        if ir_version == 3:
            weights_as_inputs(case)
        if opset < 7:
            for node in case.graph.node:
                if node.op_type == "Mul":
                    node.attribute.append(helper.make_attribute("broadcast", 1))
                if node.op_type == "BatchNormalization":
                    node.attribute.append(helper.make_attribute("is_test", 1))

    return change


for _opset, _ir in (
    (6, 3),
    (7, 3),
    (8, 3),
    (9, 4),
    (10, 5),
    (11, 3),
    (11, 6),
    (12, 7),
    (29, 13),
    (18, 99),
):
    QUIRKS[f"opset_{_opset}_ir_{_ir}"] = _at_opset(_opset, _ir)


@quirk
def weights_as_inputs(case):
    listed = {value.name for value in case.graph.input}
    for each in case.graph.initializer:
        if each.name not in listed:
            case.graph.input.append(
                helper.make_tensor_value_info(each.name, each.data_type, each.dims)
            )


@quirk
def shapes_as_inputs(case):
    case.before(
        lambda x: case.add("Reshape", [x, case.weight("same", [0] * len(case.shape))], "reshaped")
    )
    weights_as_inputs(case)


@quirk
def weights_as_constants(case):
    for each in case.graph.initializer:
        case.graph.node.insert(0, helper.make_node("Constant", [], [each.name], value=each))
    del case.graph.initializer[:]


@quirk
def sparse_weights(case):
    for at, each in enumerate(case.graph.initializer):
        dense = numpy_helper.to_array(each)
        if dense.ndim:
            places = np.argwhere(dense) if at % 2 else np.flatnonzero(dense)
            values = numpy_helper.from_array(dense[dense != 0], each.name)
            case.graph.sparse_initializer.append(
                helper.make_sparse_tensor(values, numpy_helper.from_array(places), dense.shape)
            )
    dense = [each for each in case.graph.initializer if not each.dims]
    del case.graph.initializer[:]
    case.graph.initializer.extend(dense)


@quirk
def sparse_constants(case):
    sparse_weights(case)
    for each in case.graph.sparse_initializer:
        case.graph.node.insert(
            0, helper.make_node("Constant", [], [each.values.name], sparse_value=each)
        )
    del case.graph.sparse_initializer[:]


@quirk
def spelled_domain(case):
    case.model.opset_import[0].domain = "ai.onnx"
    for node in case.graph.node:
        node.domain = node.domain or "ai.onnx"


@quirk
def spelled_import(case):
    case.model.opset_import[0].domain = "ai.onnx"


@quirk
def unused_imports(case):
    case.imports("ai.onnx.ml", 3)
    case.imports("com.microsoft.nchwc")
    case.imports("org.pytorch.aten")
    case.imports("ai.onnx.training")


@quirk
def unsorted(case):
    case.graph.node.reverse()


@quirk
def nameless(case):
    case.graph.name = ""
    for node in case.graph.node:
        node.name = ""


@quirk
def one_node_name(case):
    for node in case.graph.node:
        node.name = "x"


@quirk
def control_characters(case):
    def odd(name):
        return name if name in ("x", "") else f'\x1b[31m{name}\n\0,"#2<'

    for node in case.graph.node:
        node.name = odd(node.name)
        node.input[:], node.output[:] = map(odd, node.input), map(odd, node.output)
    for each in (*case.graph.initializer, *case.graph.output):
        each.name = odd(each.name)


@quirk
def latin_1(case):
    case.model.doc_string = case.graph.node[0].doc_string = "caf@@"
    case.graph.node[1].name = "caf@@"
    helper.set_model_props(case.model, {"author": "caf@@"})
    old = case.graph.node[0].output[0]
    for node in case.graph.node:
        for names in (node.input, node.output):
            names[:] = ["caf@@" if name == old else name for name in names]
    case.model.ParseFromString(case.model.SerializeToString().replace(b"caf@@", b"caf\xe9s"))


def _with_dims(**fields):
    def change(case):
        for dim in dynamic_dims(case):
            dim.CopyFrom(onnx.TensorShapeProto.Dimension(**fields))

    return change


QUIRKS |= {
    "dims_minus_one": _with_dims(dim_value=-1),
    "dims_zero": _with_dims(dim_value=0),
    "dims_unnamed": _with_dims(),
    **{
        f"dims_called_{name}": _with_dims(dim_param=name)
        for name in ("?", "None", "unk__1", "N", "")
    },
}


@quirk
def no_shapes(case):
    for value in (*case.graph.input, *case.graph.output):
        value.type.tensor_type.ClearField("shape")


@quirk
def untyped_output(case):
    case.graph.output[0].ClearField("type")


def _annotated(case, shape):
    fixed = onnx.ModelProto.FromString(case.model.SerializeToString())
    x = next(value for value in fixed.graph.input if value.name == "x")
    x.type.CopyFrom(tensor(FLOAT, shape))
    fixed.graph.output[0].type.tensor_type.ClearField("shape")
    inferred = onnx.shape_inference.infer_shapes(fixed).graph
    case.graph.value_info.extend(inferred.value_info)
    return inferred


@quirk
def stale_sizes(case):
    _annotated(case, case.other_shape)


@quirk
def sizes_of_the_sample(case):
    _annotated(case, case.shape)


@quirk
def stale_types_and_ranks(case):
    for at, node in enumerate(case.graph.node[:-1]):
        case.graph.value_info.append(
            helper.make_tensor_value_info(node.output[0], [7, 1, 10][at % 3], [5])
        )
    for name in ("gone", "x", case.graph.initializer[0].name, case.graph.output[0].name):
        case.graph.value_info.append(helper.make_tensor_value_info(name, 7, [5]))


@quirk
def stale_output_sizes(case):
    case.graph.output[0].CopyFrom(_annotated(case, case.other_shape).output[0])
    del case.graph.value_info[:]


@quirk
def output_sizes_of_the_sample(case):
    case.graph.output[0].CopyFrom(_annotated(case, case.shape).output[0])
    del case.graph.value_info[:]


@quirk
def stale_output_rank(case):
    case.graph.output[0].type.CopyFrom(tensor(FLOAT, [5]))


@quirk
def stale_output_type(case):
    case.graph.output[0].type.tensor_type.elem_type = TensorProto.DOUBLE


@quirk
def empty_optionals(case):
    for node in case.graph.node:
        if node.op_type == "Conv" and len(node.input) == 2:
            node.input.append("")
        if node.op_type == "MaxPool":
            node.output.append("")
    relu = case.node("Relu")
    relu.op_type = "Clip"
    relu.input.extend([case.weight("floor", np.float32(0)), ""])
    case.before(lambda x: case.add("Dropout", [x, "", ""], "kept", ""))


@quirk
def dropout_with_mask(case):
    at = list(case.graph.node).index(relu := case.node("Relu"))
    case.graph.node.insert(at + 1, helper.make_node("Dropout", ["relu"], [relu.output[0], "mask"]))
    case.graph.node[at].output[0] = "relu"


@quirk
def empty_past(case):
    shape = [dim.dim_param or dim.dim_value for dim in dims(case.graph.input[0])]
    case.takes("past", tensor(FLOAT, ["past", *shape[1:]]), lambda s: np.zeros((0, *s[1:]), "f"))
    case.before(lambda x: case.add("Concat", ["past", x], "joined", axis=0))


@quirk
def empty_tensors(case):
    case.takes("nothing", tensor(FLOAT, [0, 4]), lambda _: np.zeros((0, 4), "f"))
    case.returns(case.add("Relu", ["nothing"], "still_nothing"), tensor(FLOAT, [0, 4]))
    empty = case.weight("empty", np.zeros(0, "f"))
    scales = case.weight("scales", np.ones(len(case.shape), "f"))
    case.before(lambda x: case.add("Resize", [x, empty, scales], "resized"))


@quirk
def inner_sequence(case):
    def build(x):
        listed = case.add("SequenceConstruct", [x, x], "listed")
        return case.add("SequenceAt", [listed, case.weight("first", 0)], "taken")

    case.before(build)


@quirk
def split_to_sequence(case):
    def build(x):
        listed = case.add("SplitToSequence", [x], "rows", axis=0)
        return case.add("ConcatFromSequence", [listed], "restacked", axis=0)

    case.before(build)


@quirk
def sequence_output(case):
    made = case.add("SequenceConstruct", [case.graph.output[0].name], "results")
    case.returns(made, helper.make_sequence_type_proto(tensor()))


@quirk
def sequence_input(case):
    kind = helper.make_sequence_type_proto(tensor(FLOAT, [1]))
    case.takes("offsets", kind, lambda _: [np.zeros(1, "f"), np.ones(1, "f")])
    case.before(
        lambda x: case.add(
            "Add",
            [x, case.add("SequenceAt", ["offsets", case.weight("zero", 0)], "offset")],
            "shifted",
        )
    )


@quirk
def optional_input(case):
    case.takes(
        "gain", helper.make_optional_type_proto(tensor(FLOAT, [1])), lambda _: np.ones(1, "f")
    )
    case.before(
        lambda x: case.add("Mul", [x, case.add("OptionalGetElement", ["gain"], "factor")], "scaled")
    )


@quirk
def map_input(case):
    case.imports("ai.onnx.ml", 2)
    case.takes(
        "features",
        helper.make_map_type_proto(TensorProto.STRING, tensor(FLOAT, [])),
        lambda _: {"a": 1.0},
    )
    case.returns(
        case.add(
            "DictVectorizer",
            ["features"],
            "vector",
            domain="ai.onnx.ml",
            string_vocabulary=["a", "b"],
        ),
        tensor(FLOAT, [1, 2]),
    )


@quirk
def strings(case):
    words = tensor(TensorProto.STRING, ["words"])
    case.takes("text", words, lambda _: np.array(["Low", "Tide", "é"], object))
    suffix = case.weight("suffix", np.array(["!"], object))
    case.returns(
        case.add("Concat", ["text", suffix], "longer", axis=0), tensor(TensorProto.STRING, [None])
    )


@quirk
def zip_map(case):
    case.imports("ai.onnx.ml")
    rows = case.add("Reshape", [case.graph.output[0].name, case.weight("pairs", [-1, 2])], "paired")
    rows = case.add("Gather", [rows, case.weight("few", [0, 1])], "two")
    made = case.add("ZipMap", [rows], "odds", domain="ai.onnx.ml", classlabels_strings=["a", "b"])
    case.returns(
        made,
        helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.STRING, tensor())),
    )


@quirk
def bfloat16_ends(case):
    case.takes("bias", tensor(TensorProto.BFLOAT16, [1]), lambda _: np.zeros(1, ml_dtypes.bfloat16))
    case.before(
        lambda x: case.add("Add", [x, case.add("Cast", ["bias"], "wide", to=FLOAT)], "biased")
    )
    case.returns(
        case.add("Cast", [case.graph.output[0].name], "narrow", to=TensorProto.BFLOAT16),
        tensor(TensorProto.BFLOAT16),
    )


def _function(case, name, inputs, outputs, nodes, attributes=()):
    imports = [helper.make_opsetid("", case.opset), helper.make_opsetid("local", 1)]
    case.model.functions.append(
        helper.make_function("local", name, inputs, outputs, nodes, imports, attributes)
    )


@quirk
def functions(case):
    case.imports("local")
    leaky = helper.make_node("LeakyRelu", ["a"], ["b"])
    call = helper.make_node("Inner", ["a"], ["b"], domain="local")
    for node, name, outer in ((leaky, "alpha", "slope"), (call, "slope", "leak")):
        node.attribute.append(
            AttributeProto(name=name, ref_attr_name=outer, type=AttributeProto.FLOAT)
        )
    _function(case, "Inner", ["a"], ["b"], [leaky], ["slope"])
    _function(case, "Outer", ["a"], ["b"], [call], ["leak"])
    relu = case.node("Relu")
    relu.op_type, relu.domain = "Outer", "local"
    relu.attribute.append(helper.make_attribute("leak", 0.0))


@quirk
def all_in_a_function(case):
    case.imports("local")
    ends = ["x", *(each.name for each in case.graph.initializer)], [case.graph.output[0].name]
    _function(case, "Model", *ends, case.graph.node)
    del case.graph.node[:]
    case.add("Model", ends[0], *ends[1], domain="local")


@quirk
def contrib_at_the_start(case):
    case.imports("com.microsoft")
    case.before(lambda x: case.add("Gelu", [x], "gelu", domain="com.microsoft"))


@quirk
def contrib_at_the_peak(case):
    case.imports("com.microsoft")
    relu = case.node("Relu")
    relu.op_type, relu.domain = "QuickGelu", "com.microsoft"


@quirk
def custom_at_the_end(case):
    case.imports("com.acme")
    case.returns(
        case.add("Mystery", [case.graph.output[0].name], "secret", domain="com.acme"),
        tensor(FLOAT, [1]),
    )


@quirk
def custom_at_the_start(case):
    case.imports("com.acme")
    case.before(lambda x: case.add("Mystery", [x], "secret", domain="com.acme"))
    case.graph.value_info.append(helper.make_value_info("secret", case.graph.input[0].type))


def _branch(nodes, output):
    return helper.make_graph(nodes, "branch", [], [helper.make_value_info(output, tensor())])


@quirk
def branch_reads_outside(case):
    case.takes("flag", tensor(TensorProto.BOOL, []), lambda _: np.array(True))
    then, otherwise = (
        _branch([helper.make_node(op, ["x"], ["t"])], "t") for op in ("Identity", "Neg")
    )
    case.before(
        lambda _: case.add("If", ["flag"], "chosen", then_branch=then, else_branch=otherwise)
    )


@quirk
def body_returns_outer_value(case):
    case.takes("flag", tensor(TensorProto.BOOL, []), lambda _: np.array(True))
    case.before(
        lambda x: case.add(
            "If", ["flag"], "chosen", then_branch=_branch([], x), else_branch=_branch([], x)
        )
    )


@quirk
def passed_through(case):
    case.graph.output.extend([case.graph.input[0], case.graph.output[0]])
    first = case.graph.initializer[0]
    case.returns(first.name, tensor(FLOAT, first.dims))


@quirk
def unused_parts(case):
    case.takes("spare", tensor(TensorProto.INT64, [3]), lambda _: np.zeros(3, np.int64))
    case.weight("idle", np.ones(4, "f"))
    case.add("Neg", ["x"], "dead")


@quirk
def repeated_weight(case):
    case.graph.initializer.append(case.graph.initializer[0])


@quirk
def untyped_attributes(case):
    for node in case.graph.node:
        for each in node.attribute:
            each.ClearField("type")
