"""Fuzzes the gradient rules: python -m tests.fuzz.gradients --cases 5000 [--operators Conv Pad]."""

import argparse
import random
import sys
from collections import Counter

import onnx
import onnxruntime

from lowtide.passes.gradient.rules import RULES
from tests.fuzz.gradients.drawing import opsets_of
from tests.fuzz.gradients.judging import Outcome, judge


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0, help="of the first case; the rest count on")
    parser.add_argument(
        "--operators", nargs="+", choices=RULES, default=sorted(RULES), metavar="OP"
    )
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    # An operator with more to draw gets more cases.
    schemas = map(onnx.defs.get_schema, arguments.operators)
    shares = [len(each.attributes) * 2 + len(each.inputs) for each in schemas]
    outcomes, refusals = Counter(), Counter()
    for seed in range(arguments.seed, arguments.seed + arguments.cases):
        [op_type] = random.Random(f"operator {seed}").choices(arguments.operators, shares)
        verdict = judge(op_type, random.Random(f"opset {seed}").choice(opsets_of(op_type)), seed)
        outcomes[verdict.outcome] += 1
        if verdict.outcome is Outcome.WRONG:
            print(f"--operators {op_type} --seed {seed} --cases 1: {verdict.detail}\n", flush=True)
        elif verdict.outcome is Outcome.REFUSED:
            refusals[verdict.detail.partition(", which node")[0]] += 1
    for refusal, count in sorted(refusals.items()):
        print(f"{count:6} {refusal}")
    print(", ".join(f"{outcomes[each]} {each.value}" for each in Outcome))
    return outcomes[Outcome.WRONG] > 0


sys.exit(main())
