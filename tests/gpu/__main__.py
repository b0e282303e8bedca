"""Runs every test marked gpu, and fails if this machine can't: `make gpu` sets it up first."""

import subprocess
import sys
import time
from importlib.util import find_spec

from lowtide.contract.cores import usable_cores
from lowtide.contract.errors import LowtideError
from lowtide.runtime import devices

EXECUTOR_TESTS = ("tests/runtime", "tests/pipeline/run")
TRAINING_TESTS = ("tests/gpu/test_training.py",)
EXECUTOR_BYTES, TRAINING_BYTES = 2 << 30, 10 << 30
"""The GPU's memory to allow for each process that runs such tests."""


def free_gpu_bytes():
    """Exits, with the fix, unless both CuPy and PyTorch can use a GPU."""
    if absent := [n for n in ("pytest", "xdist", "torch", "transformers") if not find_spec(n)]:
        sys.exit(f"This Python lacks {', '.join(absent)}. `make gpu` sets up one that has them.")
    import torch

    if not torch.cuda.is_available():
        sys.exit(
            f"PyTorch {torch.__version__} finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "and that this build is for a version of CUDA that the driver runs."
        )
    try:
        devices.namespace("cuda")
    except LowtideError as error:
        sys.exit(str(error))
    free_bytes, _ = torch.cuda.mem_get_info()
    if free_bytes < TRAINING_BYTES:
        sys.exit(
            f"The training checks need {TRAINING_BYTES >> 30} GiB of the GPU's memory, and "
            f"{free_bytes >> 30} are free. Choose another with CUDA_VISIBLE_DEVICES."
        )
    print(f"Checking on {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}.")
    return free_bytes


def passes(paths, most_processes):
    """Compiling kernels takes far longer than running them, so processes share the GPU."""
    processes = min(usable_cores(), most_processes, 16)
    flags = ["-m", "gpu", "--require-gpu", "-q", "-rfExP", f"--numprocesses={processes}"]
    return subprocess.run([sys.executable, "-m", "pytest", *flags, *paths]).returncode == 0


def main():
    started, free_bytes = time.monotonic(), free_gpu_bytes()
    parts = {
        "The executor": passes(EXECUTOR_TESTS, free_bytes // EXECUTOR_BYTES),
        "Training": passes(TRAINING_TESTS, free_bytes // TRAINING_BYTES),
    }
    for part, has_passed in parts.items():
        print(f"{part} {'passed' if has_passed else 'FAILED'}.")
    print(f"That took {time.monotonic() - started:.0f} s.")
    return 0 if all(parts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
