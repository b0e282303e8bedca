"""Optimizes a graph on a server with the Python client, and downloads the artifacts.

python examples/optimize.py model.onnx out --inputs sample.npz --budget 50%
"""

import argparse
import os
import sys

import lowtide
from lowtide.client import Client


def show(progress: lowtide.Progress) -> None:
    if progress.message:
        print(f"{progress.stage:<10} {progress.message}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph")
    parser.add_argument("folder")
    parser.add_argument("--inputs")
    parser.add_argument("--budget")
    given = parser.parse_args()

    try:
        with Client(os.environ.get("LOWTIDE_SERVER", "http://127.0.0.1:8000")) as client:
            job = client.optimize(
                given.graph,
                given.folder,
                inputs=given.inputs,
                budget=given.budget,
                on_progress=show,
            )
    except lowtide.LowtideError as error:
        sys.exit(str(error))

    before, after = job.result.planned.before, job.result.planned.after
    print(f"Planned arena: {before.arena_bytes} -> {after.arena_bytes} bytes")
    if measured := job.result.measured:
        sizes = measured.before.activation_bytes, measured.after.activation_bytes
        print(f"Measured activations: {sizes[0]} -> {sizes[1]} bytes")
    print(f"Verification {job.result.verification.status}. See {given.folder}/report.html")


if __name__ == "__main__":
    main()
