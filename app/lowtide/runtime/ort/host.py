"""One child process that runs many small models, so that each need not start its own."""

import atexit
import math
import os
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from lowtide.runtime.ort import wire
from lowtide.runtime.ort.process import ChildProcess

_WIDE = onnx.TensorProto.FLOAT


class _Host:
    """Its child starts on first use, and again after a crash."""

    def __init__(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._child: ChildProcess | None = None
        atexit.register(self._close)

    def run(self, model: bytes, feeds: Mapping[str, Any]) -> list[Any]:
        with self._lock:
            if self._child is None or not self._child.is_running:
                self._child = ChildProcess(timeout_seconds=math.inf)
            sent = wire.encode([np.frombuffer(model, np.uint8), dict(feeds)], self._child.folder)
            outputs = self._child.ask("evaluate", model=sent[0], feeds=sent[1])
            return [wire.decode(output, mapped=False) for output in outputs]

    def _close(self) -> None:
        if self._child and os.getpid() == self._pid:
            self._child.close()


@cache
def _host_of(pid: int) -> _Host:
    """A forked process must not talk to its parent's child."""
    return _Host()


def run_in_shared_process(model: onnx.ModelProto, feeds: Mapping[str, Any]) -> list[Any]:
    """The model's outputs. Every failure is a `RunFailed`.

    numpy can't hand onnxruntime the narrowest types, so those cross as float32, which holds them.
    """
    model, sent = onnx.shape_inference.infer_shapes(model), dict(feeds)
    graph = model.graph
    for value in filter(_is_narrow, graph.input):
        inner, outer, kind = _widen(value)
        graph.node.insert(0, onnx.helper.make_node("Cast", [outer], [inner], to=kind))
        sent[outer] = sent.pop(inner).astype(np.float32)
    narrow = {}
    for at, value in enumerate(graph.output):
        if _is_narrow(value):
            inner, outer, narrow[at] = _widen(value)
            graph.node.append(onnx.helper.make_node("Cast", [inner], [outer], to=_WIDE))
        else:  # onnx may have inferred another shape than onnxruntime makes.
            value.ClearField("type")
    outputs = _host_of(os.getpid()).run(model.SerializeToString(), sent)
    return [y.astype(narrow[at].numpy()) if at in narrow else y for at, y in enumerate(outputs)]


def _is_narrow(value: onnx.ValueInfoProto) -> bool:
    kind = ir.DataType(value.type.tensor_type.elem_type)
    is_number = kind not in (ir.DataType.UNDEFINED, ir.DataType.STRING)
    return kind == ir.DataType.FLOAT8E8M0 or (is_number and kind.bitwidth < 8)


def _widen(value: onnx.ValueInfoProto) -> tuple[str, str, ir.DataType]:
    """Makes it float32 under a new name. Returns its old name, its new one and its old type."""
    name, kind = value.name, ir.DataType(value.type.tensor_type.elem_type)
    value.name, value.type.tensor_type.elem_type = f"{name}:wide", _WIDE
    return name, value.name, kind
