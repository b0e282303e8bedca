"""A flag for each option, in tables that become the commands' parameters.

The tables do not derive from `Options`, whose import would make help slow. It checks their values.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, TypeVar

import typer

from lowtide.cli import values
from lowtide.cli.flags import flag

_Command = TypeVar("_Command", bound=Callable[..., None])


@dataclass(frozen=True)
class Flag:
    annotation: object
    read: Callable[[Any], object]
    """From what was typed to the option's value."""
    untyped: bool | None = None


Flags = Mapping[str, Flag]
"""By the name of their option."""


def _one(usage: str, meaning: str, read: Callable[[str], object] = str) -> Flag:
    name, metavar = usage.split()
    return Flag(Annotated[str | None, flag(name, metavar, meaning)], read)


def _many(usage: str, meaning: str, read: Callable[[list[str]], object]) -> Flag:
    name, metavar = usage.split()
    return Flag(Annotated[list[str] | None, flag(name, metavar, f"{meaning} Repeatable.")], read)


def _pairs(usage: str, meaning: str, example: str) -> Flag:
    name, _ = usage.split()
    read = partial(values.assignments, name, example=example)
    return _many(usage, f"{meaning}: {example}.", read)


def _switch(name: str, meaning: str, value: bool = True) -> Flag:
    return Flag(Annotated[bool, typer.Option(name, help=meaning)], lambda _: value, untyped=False)


SIZES: Flags = {
    "dims": _pairs(
        "--dim NAME=SIZE", "The size of a dynamic dimension, or a range like 1..32", "batch=8"
    ),
    "shapes": _pairs("--shape INPUT=SHAPE", "The shape of an input", "x=1x3x224x224"),
}

OPTIMIZE: Flags = {
    **SIZES,
    "freeze_shapes": _switch("--freeze-shapes", "The result need only run at those sizes."),
    "portable": _switch(
        "--portable", "The result must also run in OpenVINO, onnxruntime-web and onnxruntime 1.18."
    ),
    "memory": _one(
        "--memory KIND", "For ONNX, lower the whole process, or only activations (the default)."
    ),
    "budget": _one(
        "--budget SIZE", "Memory to fit in: 512MiB, 2GB, or a share of the baseline, 50%."
    ),
    "max_overhead": _one(
        "--max-overhead SHARE", "Extra latency or cost. Default: 10%, or any with a budget."
    ),
    "time_limit": _one("--time-limit SECONDS", "For the search, not for measuring. Default: 30."),
    "target": _one(
        "--target NAME", "For ONNX, lower memory in onnxruntime (the default) or the arena."
    ),
    "constants": _many(
        "--constant NAME[=VALUE]", "Fix an input at JSON, or as in the sample.", values.constants
    ),
    "gradient": _one("--gradient OUTPUT", "Add a backward pass for this scalar output."),
    "gradient_weights": _many(
        "--gradient-weight NAME", "A weight to train, in place of the model's parameters.", list
    ),
    "learning_rate": _one(
        "--learning-rate RATE", "Add a step of gradient descent, as outputs WEIGHT.next."
    ),
    "precision": _one("--precision NAME", "fp32 (the default), or fp16 for mixed precision."),
    "accumulate": _one("--accumulate N", "With --gradient, run the batch as N micro-batches."),
    "slices": _many(
        "--slice OUTPUT[INDEX]", "Return only this part of an output: 'logits[:, -1:]'.", list
    ),
    "stages": _one("--stages N", "Cut the model into a pipeline of N stages."),
    "enable": _many("--enable PASS", "A pass to run, where it can.", ",".join),
    "disable": _many("--disable PASS", "A pass to leave out.", ",".join),
    "strategy": _one(
        "--strategy result.json", "Run the passes of an earlier result.", values.strategy_in
    ),
    "dry_run": _switch("--dry-run", "Show the strategy, and run nothing."),
    "dump": _switch("--dump", "Keep the graph after each stage."),
    "cache": _switch("--no-cache", "Neither reuse an earlier search nor keep this one.", False),
    "lifetime_threshold": _one(
        "--lifetime-threshold SIZE", "Recompute only long-term edges that save this much."
    ),
    "local_peak_threshold": _one(
        "--local-peak-threshold SIZE", "Recompute only short-term edges that save this much."
    ),
    "alignment": _one("--alignment BYTES", "Of arena offsets. Default: 64 for ONNX, else 1."),
    "threads": _one("--threads N", "onnxruntime threads to optimize for. Default: all cores."),
    "cores": _one("--cores N", "Cores for the search. Default: all that are available."),
    "seed": _one("--seed N", "Seeds solvers and sample inputs. Default: 0."),
    "iterations": _one(
        "--iterations N", "Stop solvers after this much work, so that a seed repeats."
    ),
}

RUN: Flags = {
    "device": _one("--device NAME", "cpu (the default), or cuda with CuPy."),
    "loop_size": _one("--loop-size N", "How many steps to run. Default: 1."),
    "feed_back": _pairs(
        "--feed-back OUTPUT=INPUT", "An output that is the next step's input", "w.next=w"
    ),
    "check": _switch("--check", "Poison freed bytes, so that a wrong plan changes the answer."),
    "seed": _one("--seed N", "Seeds random operators. Default: 0."),
}


def taking(flags: Flags) -> Callable[[_Command], _Command]:
    """The command's `**options` then holds the options whose flags were typed."""

    def decorate(command: Callable[..., None]) -> Any:
        @wraps(command)
        def with_options(**given: Any) -> None:
            typed = {name: given.pop(name) for name in flags}
            options = {
                name: flags[name].read(value)
                for name, value in typed.items()
                if value not in (None, False, [])
            }
            command(**given, **options)

        *own, _ = signature(command).parameters.values()
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=it.untyped, annotation=it.annotation)
            for name, it in flags.items()
        ]
        vars(with_options)["__signature__"] = Signature([*own, *added])
        return with_options

    return decorate
