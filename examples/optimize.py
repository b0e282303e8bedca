"""Optimizes a graph on a server with the Python client, and downloads the artifacts.

python examples/optimize.py model.onnx out --inputs sample.npz --budget 512MiB

For an ONNX model, it lowers the memory of the whole process, unless given --memory activations.
"""

import argparse
import os
import sys

import lowtide
from lowtide.client import Client


def show(progress: lowtide.Progress) -> None:
    if progress.message:
        print(f"{progress.stage:<10} {progress.message}", file=sys.stderr)


def summarize(result: lowtide.Result) -> None:
    if not (measured := result.measured):
        before, after = result.planned.before, result.planned.after
        print(f"Planned arena: {before.arena_bytes} -> {after.arena_bytes} bytes")
        return
    before, after = measured.before, measured.after
    print(f"Private memory: {before.private_bytes} -> {after.private_bytes} bytes")
    print(f"Activations: {before.activation_bytes} -> {after.activation_bytes} bytes")
    print(f"A container must allow {after.private_bytes + measured.idle_bytes} bytes.")
    for free in measured.free_alternatives:
        print(f"The original with {free.name} takes {free.private_bytes} bytes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph")
    parser.add_argument("folder")
    parser.add_argument("--inputs")
    parser.add_argument("--budget")
    parser.add_argument("--memory", choices=["process", "activations"])
    given = parser.parse_args()
    is_model = given.graph.endswith((".onnx", ".onnx.gz", ".zip"))

    try:
        with Client(os.environ.get("LOWTIDE_SERVER", "http://127.0.0.1:8000")) as client:
            job = client.optimize(
                given.graph,
                given.folder,
                inputs=given.inputs,
                memory=given.memory or ("process" if is_model else "activations"),
                budget=given.budget,
                on_progress=show,
            )
    except lowtide.LowtideError as error:
        sys.exit(str(error))

    summarize(job.result)
    if "model.onnx.data" in job.artifacts:
        print("Keep model.onnx.data beside model.onnx: it has the weights.")
    print(f"Verification {job.result.verification.status}. See {given.folder}/report.html")


if __name__ == "__main__":
    main()
