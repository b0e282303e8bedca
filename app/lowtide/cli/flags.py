"""The flags of the commands that take a graph. Their values are checked by `Options`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from lowtide.contract.options import Options
    from lowtide.contract.running import RunOptions


def _flag(name: str, metavar: str, meaning: str) -> Any:
    return typer.Option(name, metavar=metavar, help=meaning, show_default=False)


Graph = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="An ONNX model, a cost graph (JSON) or a buffer list (CSV); gzip and zip are fine.",
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="DIR", help="The folder for the artifacts."),
]
Inputs = Annotated[
    Path | None, _flag("--inputs", "X.npz", "Sample inputs. Without them, some are generated.")
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON, errors included.")]

Dims = Annotated[
    list[str] | None, _flag("--dim", "NAME=SIZE", "A size to optimize for: batch=8. Repeatable.")
]
Shapes = Annotated[
    list[str] | None,
    _flag("--shape", "INPUT=SHAPE", "A shape to optimize for: x=1x3x224x224. Repeatable."),
]
FreezeShapes = Annotated[
    bool, typer.Option("--freeze-shapes", help="The result need only run at those sizes.")
]
Constants = Annotated[
    list[str] | None,
    _flag("--constant", "NAME[=VALUE]", "Fix an input at JSON, or as in the sample. Repeatable."),
]
Gradient = Annotated[
    str | None, _flag("--gradient", "OUTPUT", "Add a backward pass for this scalar output.")
]
GradientWeights = Annotated[
    list[str] | None,
    _flag("--gradient-weight", "NAME", "A weight to take the gradient for: all. Repeatable."),
]
LearningRate = Annotated[
    str | None,
    _flag("--learning-rate", "RATE", "Add a step of gradient descent, as outputs WEIGHT.next."),
]
Precision = Annotated[
    str | None, _flag("--precision", "NAME", "fp16 computes in half precision where it can: fp32.")
]
Accumulate = Annotated[
    str | None, _flag("--accumulate", "N", "With --gradient, run the batch as N micro-batches.")
]
Stages = Annotated[str | None, _flag("--stages", "N", "Cut the model into a pipeline of N stages.")]
Budget = Annotated[
    str | None,
    _flag("--budget", "SIZE", "Memory to fit in: 512MiB, 2GB, or a share of the baseline, 50%."),
]
MaxOverhead = Annotated[
    str | None,
    _flag("--max-overhead", "SHARE", "Extra latency or cost allowed: 10%, or any with a budget."),
]
TimeLimit = Annotated[
    str | None, _flag("--time-limit", "SECONDS", "For search: 30. Measuring comes on top.")
]
Target = Annotated[
    str | None,
    _flag("--target", "NAME", "For ONNX, lower memory in onnxruntime (the default) or the arena."),
]
Enable = Annotated[
    list[str] | None, _flag("--enable", "PASS", "A pass to run, where it can. Repeatable.")
]
Disable = Annotated[
    list[str] | None, _flag("--disable", "PASS", "A pass to leave out. Repeatable.")
]
Strategy = Annotated[
    Path | None, _flag("--strategy", "result.json", "Run the passes of an earlier result.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the strategy, and run nothing.")]
Dump = Annotated[bool, typer.Option("--dump", help="Keep the graph after each stage.")]
NoCache = Annotated[
    bool, typer.Option("--no-cache", help="Neither reuse an earlier search nor keep this one.")
]
LifetimeThreshold = Annotated[
    str | None,
    _flag("--lifetime-threshold", "SIZE", "Recompute only long-term edges that save this much."),
]
LocalPeakThreshold = Annotated[
    str | None,
    _flag("--local-peak-threshold", "SIZE", "Recompute only short-term edges that save this much."),
]
Alignment = Annotated[
    str | None, _flag("--alignment", "BYTES", "Of arena offsets: 64 for ONNX, else 1.")
]
Threads = Annotated[
    str | None, _flag("--threads", "N", "onnxruntime threads to optimize and measure for: 1.")
]
Cores = Annotated[str | None, _flag("--cores", "N", "Cores for search: all that are available.")]
Seed = Annotated[str | None, _flag("--seed", "N", "Seeds solvers and sample inputs: 0.")]
Iterations = Annotated[
    str | None,
    _flag("--iterations", "N", "Stop solvers after this much work, so that a seed repeats."),
]

Model = Annotated[
    Path,
    typer.Argument(
        metavar="FILE_OR_DIR",
        help="An ONNX model, or a folder that `optimize` wrote, whose plan is then followed.",
    ),
]
RunInputs = Annotated[Path | None, _flag("--inputs", "X.npz", "An array for each input, by name.")]
RunOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="Y.npz", help="The file for the outputs.")
]
Device = Annotated[str | None, _flag("--device", "NAME", "cpu (the default), or cuda with CuPy.")]
LoopSize = Annotated[str | None, _flag("--loop-size", "N", "How many steps to run: 1.")]
FeedBack = Annotated[
    list[str] | None,
    _flag("--feed-back", "OUTPUT=INPUT", "An output that is the next step's input. Repeatable."),
]
Check = Annotated[
    bool,
    typer.Option("--check", help="Poison freed bytes, so that a wrong plan changes the answer."),
]
RunSeed = Annotated[str | None, _flag("--seed", "N", "Seeds random operators: 0.")]


def options_from(
    *,
    dims: list[str] | None,
    shapes: list[str] | None,
    constants: list[str] | None = None,
    enable: list[str] | None = None,
    disable: list[str] | None = None,
    strategy: Path | None = None,
    **plain: str | bool | list[str] | None,
) -> "Options":
    """The options that the flags give. One that was not typed keeps its default."""
    from lowtide.contract.options import parse_options

    given = {
        "dims": _assignments("--dim", dims or [], example="batch=8"),
        "shapes": _assignments("--shape", shapes or [], example="x=1x3x224x224"),
        "constants": _constants(constants or []),
        "enable": ",".join(enable) if enable else None,
        "disable": ",".join(disable) if disable else None,
        "strategy": strategy and _strategy_in(strategy),
        **plain,
    }
    return parse_options({name: value for name, value in given.items() if value is not None})


def run_options_from(*, feed_back: list[str] | None, **plain: str | bool | None) -> "RunOptions":
    from lowtide.contract.options import checked
    from lowtide.contract.running import RunOptions

    given = {"feed_back": _assignments("--feed-back", feed_back or [], example="w.next=w"), **plain}
    return checked(RunOptions, {name: value for name, value in given.items() if value is not None})


def _strategy_in(path: Path) -> object:
    """The file is a result, or the strategy cut out of one."""
    import json

    from lowtide.contract.errors import BadOption

    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not JSON"
        raise BadOption(f"Can't read {path}: {cause}. Give --strategy a result.json.") from None
    return document.get("strategy", document) if isinstance(document, dict) else document


def _constants(typed: list[str]) -> dict[str, object]:
    import json

    from lowtide.contract.errors import BadOption

    spelled = [each if "=" in each else f"{each}=null" for each in typed]
    values = {}
    for name, text in _assignments("--constant", spelled, example="use_cache=true").items():
        try:
            values[name] = json.loads(text.lower())
        except (ValueError, RecursionError):
            raise BadOption(
                f"--constant gives {name} the value {text}, which is not JSON. "
                "Write it as in 3, 0.5, true or '[[1, 2], [3, 4]]'."
            ) from None
    return values


def _assignments(flag: str, typed: list[str], example: str) -> dict[str, str]:
    from lowtide.contract.errors import BadOption

    values: dict[str, str] = {}
    for assignment in typed:
        name, _, value = (part.strip() for part in assignment.rpartition("="))
        if not (name and value):
            raise BadOption(f"{flag} {assignment} needs a name and a value: {flag} {example}.")
        if values.setdefault(name, value) != value:
            raise BadOption(f"{flag} gives {name} both {values[name]} and {value}. Keep one.")
    return values
