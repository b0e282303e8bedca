"""The probes that reach past the public surface keep up with the code behind it."""

import pkgutil
from importlib import import_module

import numpy as np
import onnx
import pytest

from benchmarks.inputs.stacks import residual
from benchmarks.probes import compile_time, executor, service

pytestmark = pytest.mark.slow


def test_the_passes_run_from_reading_to_writing():
    assert {"read", "chunk", "fuse", "write"} <= compile_time.stage_seconds(residual(1)).keys()


def test_the_executor_is_compared_with_onnxruntime(tmp_path):
    onnx.save(residual(1), model := tmp_path / "model.onnx")
    np.savez(model.with_suffix(".npz"), x0=np.ones((1, 8, 128, 128), np.float32))
    run = executor.measure(model, model)
    assert run.error <= run.allowed_error == 1e-4
    assert run.arena_bytes >= 32 * 128 * 128 * 4


def test_the_service_probes_can_be_imported():
    parts = [part.name for part in pkgutil.iter_modules(service.__path__)]
    assert "kills" in parts
    for part in parts:
        import_module(f"{service.__name__}.{part}")
