"""Saves onnxruntime's packed matrices in a model's data file, where a stock session finds them.

While loading, onnxruntime packs each matrix into a heap copy and hashes that. If the file lists a
copy with the same hash, it maps that one and frees its own. Another CPU or release that packs
otherwise finds no match and keeps its own copy, so saved packing can't change an answer.

The list hangs on any one initializer, and releases before 1.21 refuse to load that initializer. So
it is one of its own, whose only reader lies in a loop of no trips. That reader is an operator that
onnxruntime has had since 1.26, and the model also defines it as a function that ignores the
initializer. An older release inlines the function, and drops the initializer unread.
"""

from contextlib import closing
from itertools import count
from pathlib import Path
from typing import BinaryIO

import onnx

from lowtide.graph.onnx.files import OnnxModel, clone_model, save_model
from lowtide.graph.onnx.loader.expansion import bodies_within
from lowtide.graph.onnx.loader.reader import PACKING_KEY, take_packing
from lowtide.graph.onnx.writer import next_offset
from lowtide.runtime.ort.process import ChildProcess

_PACKING_SECONDS = 1800.0
_BLOCK_BYTES = 4 << 20
_FUNCTIONS_IR_VERSION = 8

_DOMAIN, _READER = "com.microsoft", "CausalConvWithState"
_LIST_CHANNELS = 256
"""onnxruntime may move a smaller tensor into the model, and then reads no list."""

_ANCHOR = f"""
anchor () => () <int64 $trips = {{0}}, float[1, {_LIST_CHANNELS}, 1] $start> {{
    $end = Loop($trips, , $start) <body = $body (int64 $trip, bool $on, float[1, ?, 1] $x)
        => (bool $again, float[1, ?, 1] $y) {{
        $again = Identity($on)
        $y, $state = {_DOMAIN}.{_READER}($x, $list)
    }}>
}}
"""
_FALLBACK = f"""
<domain: "{_DOMAIN}">
{_READER} (x, ignored) => (y, state) {{
    y = Identity(x)
    state = Identity(x)
}}
"""


def save_with_packing(model: OnnxModel, folder: Path) -> Path:
    """`save_model`, and then the packing if the model is to have it. Raises RunFailed."""
    if not model.is_prepacked:
        return save_model(model, folder)
    model = clone_model(model)
    model.ir.ir_version = max(model.ir.ir_version, _FUNCTIONS_IR_VERSION)
    path = save_model(model, folder)
    data = path.with_name(f"{path.name}.data")
    with closing(ChildProcess(_PACKING_SECONDS)) as child:
        optimized = Path(child.ask("optimize", model=str(path), packs=True))
        if not (entries := take_packing(onnx.load(optimized, load_external_data=False))):
            return path
        by_hash = {entry.partition("|")[0]: entry for entry in entries}
        with optimized.with_suffix(".data").open("rb") as source, data.open("ab") as file:
            entries = [_copied(entry, source, file) for entry in by_hash.values()]
            offset = _start(file, size_bytes := 4 * _LIST_CHANNELS)
            file.write(bytes(size_bytes))
    place = {"location": data.name, "offset": str(offset), "length": str(size_bytes)}
    _anchor(path, place, {f"{PACKING_KEY}_{at}": entry for at, entry in enumerate(entries)})
    return path


def _copied(entry: str, source: BinaryIO, file: BinaryIO) -> str:
    """An entry is an operator and a hash, and then `|offset;length;checksum` for each buffer."""
    key, *buffers = entry.split("|")
    parts = [key]
    for offset, length, checksum in (each.split(";") for each in buffers):
        parts.append(f"{_start(file, int(length))};{length};{checksum}")
        source.seek(int(offset))
        file.writelines(
            source.read(min(_BLOCK_BYTES, int(length) - done))
            for done in range(0, int(length), _BLOCK_BYTES)
        )
    return "|".join(parts)


def _start(file: BinaryIO, size_bytes: int) -> int:
    file.write(bytes(next_offset(file.tell(), size_bytes) - file.tell()))
    return file.tell()


def _anchor(path: Path, place: dict[str, str], entries: dict[str, str]) -> None:
    written = path.read_bytes()
    model = onnx.ModelProto.FromString(written)
    prefix = next(each for n in count() if (each := f"packing{n}_").encode() not in written)
    anchor = onnx.parser.parse_graph(_ANCHOR.replace("$", prefix))
    roots: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    roots += bodies_within(node for root in roots for node in root.node)
    known = {each.name for each in model.functions} | {n.op_type for g in roots for n in g.node}
    model.graph.node.extend(anchor.node)
    model.graph.initializer.extend(anchor.initializer)
    for name, shape, listed in (
        ("start", (1, _LIST_CHANNELS, 1), place),
        ("list", (_LIST_CHANNELS, 1, 1), place | entries),
    ):
        tensor = model.graph.initializer.add(name=prefix + name, dims=shape)
        tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
        for key, value in listed.items():
            tensor.external_data.add(key=key, value=value)
    if _READER not in known:  # A model that really uses it must never get this stand-in.
        fallback = onnx.parser.parse_function(_FALLBACK)
        fallback.opset_import.extend(each for each in model.opset_import if not each.domain)
        model.functions.append(fallback)
    if all(each.domain != _DOMAIN for each in model.opset_import):
        model.opset_import.add(domain=_DOMAIN, version=1)
    path.write_bytes(model.SerializeToString())
