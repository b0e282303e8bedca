"""Whether jobs on this machine can use a GPU.

A process of its own finds out, in a job's environment. The worker would otherwise hold a context
on the GPU, and its memory, for as long as it lived.
"""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory

from lowtide.contract.errors import LowtideError
from lowtide.store.errors import BadSetting
from lowtide_workers.process import job_environment


def require_gpu() -> None:
    # Kernels in CuPy's usual cache would hide that no new one can be compiled.
    with TemporaryDirectory() as empty:
        probe = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            env={**job_environment(os.environ), "CUPY_CACHE_DIR": empty},
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        )
    if probe.returncode != 0:
        reason = probe.stdout.strip() or f"Starting CuPy ended with status {probe.returncode}."
        raise BadSetting(f"This worker can't serve --device cuda. {reason}")


if __name__ == "__main__":
    from lowtide.runtime.devices import namespace

    try:
        namespace("cuda")
    except LowtideError as error:
        print(error)
        sys.exit(1)
