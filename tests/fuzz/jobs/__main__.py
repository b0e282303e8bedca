"""Rewrites random models in whole jobs, and compares each with its original in onnxruntime."""

import argparse
import sys
from pathlib import Path

import onnx

from tests.fuzz.jobs.campaign import Counts, trials
from tests.fuzz.jobs.models import draw_model


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz.jobs", description=__doc__)
    parser.add_argument("--seeds", type=_seeds, default="0:1000", help="as in 0:1000 or 7,12")
    parser.add_argument("--print", action="store_true", help="print each failing model")
    parser.add_argument("--keep", type=Path, help="a folder for each failing seed's files")
    parser.add_argument("--disable", action="append", default=[], help="a pass to leave out")
    arguments, counts = parser.parse_args(), Counts()
    for trial in trials(arguments.seeds, disable=arguments.disable):
        counts.add(trial)
        if trial.fault:
            print(trial, flush=True)
            if arguments.print:
                print(onnx.printer.to_text(draw_model(trial.seed)[1].proto))
    if arguments.keep:
        list(
            trials(
                [each.seed for each in counts.failures],
                disable=arguments.disable,
                keep=arguments.keep,
            )
        )
    print(counts)
    return 1 if counts.failures else 0


def _seeds(text):
    return range(*map(int, text.split(":"))) if ":" in text else list(map(int, text.split(",")))


if __name__ == "__main__":
    sys.exit(main())
