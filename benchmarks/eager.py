"""What inserting a node into an eager session costs, as the session grows.

python benchmarks/eager.py [--sizes 100 1000 10000]
"""

import argparse
import statistics
import time
from contextlib import nullcontext

import numpy as np

from lowtide.eager import Session

_ROUNDS = 50


def insertion_seconds(sizes: list[int], record: bool) -> list[float]:
    """The sessions take turns, so a busy spell of the machine falls on all of them."""
    sessions = [Session() for _ in sizes]
    tips = [session.variable(np.ones(16, np.float32)) for session in sessions]
    for at, size in enumerate(sizes):
        with sessions[at].record() if record else nullcontext():
            for _ in range(size - 1):
                tips[at] = -tips[at]
    seconds: list[list[float]] = [[] for _ in sizes]
    for _ in range(_ROUNDS):
        for at, session in enumerate(sessions):
            with session.record() if record else nullcontext():
                started = time.perf_counter()
                tips[at] = -tips[at]
                seconds[at].append(time.perf_counter() - started)
    return [statistics.median(each) for each in seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[100, 1000, 10000])
    sizes = parser.parse_args().sizes
    print("| Nodes | Evaluated, µs | Recorded, µs |")
    print("| --: | --: | --: |")
    columns = insertion_seconds(sizes, record=False), insertion_seconds(sizes, record=True)
    for size, evaluated, recorded in zip(sizes, *columns, strict=True):
        print(f"| {size:,} | {evaluated * 1e6:.0f} | {recorded * 1e6:.0f} |")


if __name__ == "__main__":
    main()
