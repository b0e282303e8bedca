"""What is said when a GPU is missing, incomplete, full or broken."""

import json
import sys

import numpy as np
import pytest

import lowtide
from lowtide.contract.errors import BadInput, LowtideError, OutOfMemory
from lowtide.runtime import devices
from lowtide.store.errors import BadSetting
from lowtide_workers.gpu import require_gpu
from lowtide_workers.job.main import _explained
from tests.cli.test_engine import run  # noqa: F401
from tests.gpu import stand_in
from tests.gpu.devices import on_cuda
from tests.graph.textual import write

TOO_LARGE = {
    "the arena": "s = Shape(x) t = Mul(s, large) wide = Expand(x, t)",
    "a value sized by data": "s = Cast<to = 7>(x) t = Mul(s, large) wide = Tile(x, t)",
    "a constant": "wide = ConstantOfShape(large)",
}
X = {"x": np.float32([1])}


def too_large(folder, nodes):
    return write(
        folder,
        f"""g (float[1] x) => (float[?] y) <int64[1] large = {{{1 << 40}}}> {{
        {nodes} y = Add(wide, x) }}""",
    )


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def cupys(name, message):
    """An error of a class that CuPy defines."""
    return type(name, (RuntimeError,), {"__module__": "cupy_backends.cuda.api.runtime"})(message)


def test_a_missing_cupy_names_both_extras(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BadInput, match=r"not installed. Install lowtide\[cuda\].*\[cuda13\]"):
        devices.namespace("cuda")


def test_a_cupy_that_does_not_load_is_not_called_missing(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("raise ImportError('\\n=====\\nlibcudart.so.12 is missing')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(BadInput, match=r"does not load \(libcudart.so.12 is missing\)\. Install"):
        devices.namespace("cuda")


@pytest.mark.parametrize(
    ("owner", "name", "error", "said"),
    [
        (stand_in.cupy, "zeros", RuntimeError("cudaErrorNoDevice"), "no usable GPU.*nvidia-smi"),
        (stand_in.ufunc, "__call__", OSError("libnvrtc.so.12"), r"libnvrtc.*NVRTC.*\[cuda13\]"),
        (stand_in.ufunc, "__call__", Exception("no\ncuda_fp16.h"), "compile.*no cuda_fp16.h"),
        (stand_in.cupy, "matmul", ImportError("libcublas.so.12"), r"cuBLAS.*\[cuda13\]"),
    ],
)
def test_start_up_tries_what_jobs_need(fake_cupy, monkeypatch, owner, name, error, said):
    monkeypatch.setattr(owner, name, raising(error))
    with pytest.raises(BadInput, match=said):
        devices.namespace("cuda")


def test_a_gpu_that_is_full_at_start_up_is_out_of_memory(fake_cupy, monkeypatch):
    monkeypatch.setattr(fake_cupy, "matmul", raising(RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")))
    with pytest.raises(OutOfMemory, match="too little free memory"):
        devices.namespace("cuda")


@pytest.mark.slow
def test_a_worker_compiles_a_kernel_even_if_cupy_has_cached_it(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text(
        "import os\n"
        "from tests.gpu.stand_in import cupy, ufunc\n"
        "globals().update(vars(cupy))\n"
        "if not os.listdir(os.environ['CUPY_CACHE_DIR']):\n"
        "    del ufunc.__call__\n"
    )
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", ":".join([str(tmp_path), *sys.path]))
    with pytest.raises(BadSetting, match="can't compile a kernel"):
        require_gpu()


@on_cuda
@pytest.mark.parametrize("what", TOO_LARGE)
def test_running_out_of_gpu_memory_is_not_bad_input(tmp_path, device, what):
    with pytest.raises(lowtide.OutOfMemory, match="The GPU ran out of memory") as raised:
        lowtide.run(too_large(tmp_path, TOO_LARGE[what]), X, device=device)
    assert not isinstance(raised.value, BadInput)
    assert _explained(raised.value).problem().type == "urn:lowtide:memory-limit"


@on_cuda
def test_the_command_has_a_status_for_it(run, tmp_path, device):  # noqa: F811
    np.savez("x.npz", **X)
    path = too_large(tmp_path, TOO_LARGE["the arena"])
    status, out, err = run(f"run {path} --inputs x.npz -o y.npz --device {device} --json")
    assert (status, json.loads(out)["type"]) == (4, "urn:lowtide:memory-limit")
    assert "a budget" in err


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (cupys("CUDADriverError", "CUDA_ERROR_OUT_OF_MEMORY: out of memory"), "memory-limit"),
        (cupys("CUDARuntimeError", "cudaErrorECCUncorrectable: ECC error"), "internal-error"),
        (ValueError("operands could not be broadcast"), "bad-input"),
    ],
)
def test_only_the_operands_faults_are_bad_input(tmp_path, fake_cupy, monkeypatch, error, code):
    monkeypatch.setattr(fake_cupy, "tanh", raising(error))
    path = write(tmp_path, "g (float[1] x) => (float[1] y) { y = Tanh(x) }")
    with pytest.raises(LowtideError, match=str(error)) as raised:
        lowtide.run(path, X, device="cuda")
    assert raised.value.code == code
