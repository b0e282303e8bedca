"""Learning shapes that depend on data, by running the model."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir

from lowtide.graph.onnx.files import OnnxModel, clone_model
from lowtide.graph.onnx.structure import FreshNames
from lowtide.graph.onnx.tensor_info import Array, Feeds, TensorInfo
from lowtide.runtime.ort.loader import Loader, seeded
from lowtide.runtime.ort.session import SURE_OPSET

SMALL_ELEMENTS = 64
INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
SLICE_TAKES_INPUTS_FROM_OPSET = 10
SIZED_BY_DATA = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Range", "Unique"})
"""They make only tensors, so probing them needs no load of the model to learn their types."""
TENSOR_TYPES = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}


def trace_shapes(
    model: OnnxModel, sample: Feeds, names: Sequence[str], scratch: Path
) -> dict[str, TensorInfo]:
    """The shapes of the named top-level tensors in one seeded run; other values are left out.

    The run returns only shapes and the first few elements of integer tensors, so it needs little
    more memory than the model does anyway.
    """
    if not (wanted := set(names)):
        return {}
    if (probed := seeded(model, 0)) is model:
        probed = clone_model(model)
    probed.ir.opset_imports.setdefault("", SURE_OPSET)
    values = [value for node in probed.ir.graph for value in node.outputs if value.name in wanted]
    if not values:
        return {}
    outputs = probed.ir.graph.outputs
    dtypes: dict[ir.Value, ir.DataType | None] = dict.fromkeys(values)
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as folder:
        loader = Loader(Path(folder))
        if not all(map(is_sized_by_data, values)):
            outputs[:] = values
            with loader.open(probed) as session:  # Loading alone gives the types.
                types = zip(values, session.output_types, strict=True)
            dtypes = {value: TENSOR_TYPES[kind] for value, kind in types if kind in TENSOR_TYPES}
        if not dtypes:
            return {}
        shapes, heads = _add_probes(probed.ir.graph, dtypes)
        outputs[:] = [*shapes.values(), *heads.values()]
        with loader.open(probed, sample) as session:
            seen = dict(zip(outputs, session.run(), strict=True))
    return {
        str(value.name): _info(
            dtype, seen[shapes[value]], seen[heads[value]] if value in heads else None
        )
        for value, dtype in dtypes.items()
    }


def is_sized_by_data(value: ir.Value) -> bool:
    """Whether this is where a shape typically starts to depend on contents."""
    return (node := value.producer()) is not None and node.op_type in SIZED_BY_DATA


def _add_probes(
    graph: ir.Graph, dtypes: dict[ir.Value, ir.DataType | None]
) -> tuple[dict[ir.Value, ir.Value], dict[ir.Value, ir.Value]]:
    """Each value's shape and, if it may hold indices or has no known type, its first elements."""
    names = FreshNames(graph)

    def add(op: str, *inputs: ir.Value, **attributes: list[int] | ir.TensorProtocol) -> ir.Value:
        output = ir.Value(name=names.like("probe"))
        graph.append(ir.node(op, inputs, attributes, outputs=[output], name=names.like(op)))
        return output

    def constant(number: int) -> ir.Value:
        return add("Constant", value=ir.tensor(np.array([number], np.int64)))

    def head(value: ir.Value) -> ir.Value:
        flat = add("Reshape", value, constant(-1))
        if graph.opset_imports[""] < SLICE_TAKES_INPUTS_FROM_OPSET:
            return add("Slice", flat, starts=[0], ends=[SMALL_ELEMENTS])
        return add("Slice", flat, constant(0), constant(SMALL_ELEMENTS))

    shapes, heads = {}, {}
    # onnxruntime serves the last listed leaf first. A probe that waited would keep its tensor.
    for value, dtype in reversed(dtypes.items()):
        shapes[value] = add("Shape", value)
        if dtype is None or dtype in INDEX_TYPES:
            heads[value] = head(value)
    return shapes, heads


def _info(dtype: ir.DataType | None, shape: Array, head: Array | None) -> TensorInfo:
    if dtype is None:
        assert head is not None
        dtype = ir.DataType.from_numpy(head.dtype)
    info = TensorInfo(dtype, tuple(shape.tolist()))
    if head is None or dtype not in INDEX_TYPES or info.elements > SMALL_ELEMENTS:
        return info
    return TensorInfo(dtype, info.shape, head.reshape(info.shape))
