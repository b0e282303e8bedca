"""The one model of options that HTTP, the command line and Python share."""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from lowtide.contract.documents import parse_json
from lowtide.contract.errors import BadOption
from lowtide.contract.option_values import (
    Budget,
    Constant,
    Dimension,
    KnownStrategy,
    Overhead,
    PassNames,
    Shape,
    Slices,
    Threshold,
    typed_bytes,
    typed_count,
)
from lowtide.contract.passes import PASSES, Kind, Memory, Target
from lowtide.contract.quantities import SizeRange, parse_range, parse_share
from lowtide.contract.wording import listing, suggestion

_DEFAULT_OVERHEAD = 0.1
_ONNX_ALIGNMENT = 64
_MOST_FAULTS = 8
_COUNTS = ("accumulate", "iterations", "loop_size", "seed")

_Model = TypeVar("_Model", bound=BaseModel)


class NamedOptions(BaseModel):
    """Options of any kind: a name that is unknown is an error, which suggests the nearest."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, given: Any) -> Any:
        for name in given if isinstance(given, Mapping) else ():
            if name not in cls.model_fields:
                hint = suggestion(str(name), cls.model_fields)
                raise ValueError(f"There is no option {name!r}. {hint}")
        return given

    @field_validator(*_COUNTS, mode="before", check_fields=False)
    @classmethod
    def _typed_count(cls, given: object) -> object:
        return typed_count(given)


class Options(NamedOptions):
    """What to optimize for. Every option has a default."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"dims": {"batch": 8}, "freeze_shapes": True}]}
    )

    memory: Memory = Field(
        default="activations",
        description="For ONNX in onnxruntime, the memory to lower and to hold to `budget`. "
        "`process` is the peak of private memory, with weights and loading, above the idle "
        "runtime. It may write model.onnx.data.",
    )
    budget: Budget | None = Field(
        default=None,
        description="Memory to fit in, with the least overhead: a size (512MiB, 2 GB, 1048576) "
        "or a share of the baseline (50%).",
    )
    max_overhead: Overhead | None = Field(
        default=None,
        description="Extra latency or cost allowed. The default is 10%, or no limit with a budget.",
    )
    time_limit: float = Field(
        default=30.0,
        gt=0,
        le=86_400,
        description="Seconds of search. Running and measuring models comes on top.",
    )
    target: Target = Field(
        default="onnxruntime",
        description="For ONNX, the figure to lower: memory measured in onnxruntime, "
        "or the planned arena.",
    )
    dims: dict[str, Dimension] = Field(
        default_factory=dict,
        description="Sizes to optimize for, by dimension name: each a number, or a range such as "
        "`1..32`. Memory is then a ceiling over requests of any sizes within the ranges.",
    )
    shapes: dict[str, Shape] = Field(
        default_factory=dict, description="Shapes to optimize for, by input name."
    )
    freeze_shapes: bool = Field(
        default=False, description="The result need only run at those sizes."
    )
    portable: bool = Field(
        default=False,
        description="For ONNX, write only what OpenVINO, onnxruntime-web and onnxruntime 1.18 also "
        "run. That may save less memory.",
    )
    constants: dict[str, Constant] = Field(
        default_factory=dict,
        description="For ONNX, inputs that become constants and leave the interface: each a "
        "number, a bool or a nested list of them, or null for its value in the sample.",
    )
    gradient: str | None = Field(
        default=None,
        min_length=1,
        description="For ONNX, a scalar output to add a backward pass for. "
        "Each gradient is an output named WEIGHT.grad.",
    )
    gradient_weights: tuple[str, ...] = Field(
        default=(),
        description="The weights to take gradients for. The default is the exporter's parameters, "
        "or else the float initializers that are no masks, tables or settings.",
    )
    learning_rate: float | None = Field(
        default=None,
        gt=0,
        description="Makes those weights inputs, each with an output WEIGHT.next: "
        "its value after a step of gradient descent.",
    )
    precision: Literal["fp32", "fp16"] = Field(
        default="fp32",
        description="For ONNX, `fp16` computes in half precision wherever an operator tolerates "
        "it. Inputs and outputs keep their types.",
    )
    accumulate: int = Field(
        default=1,
        ge=1,
        le=1 << 20,
        description="With `gradient`, run the batch as this many micro-batches.",
    )
    slices: Slices = Field(
        default=(),
        description="For ONNX, the parts of outputs to return, indexed as in numpy: "
        "`logits[:, -1:]`. What only the rest needs is not computed.",
    )
    stages: int = Field(
        default=1, ge=1, le=256, description="For ONNX, cut the model into this many stages."
    )
    enable: PassNames = Field(default=(), description="Passes to run, where they can.")
    disable: PassNames = Field(default=(), description="Passes to leave out.")
    strategy: KnownStrategy | None = Field(
        default=None,
        description="An earlier result's, to run the same passes. `enable` and `disable` "
        "overrule it.",
    )
    dry_run: bool = Field(default=False, description="Give the strategy, and run nothing.")
    dump: bool = Field(default=False, description="Keep the graph after each stage as an artifact.")
    cache: bool = Field(
        default=True, description="Reuse an earlier result or search, and keep this."
    )
    lifetime_threshold: Threshold | None = Field(
        default=None,
        description="The least size that recomputing a long-term edge between kernels must save. "
        "By default the solver decides.",
    )
    local_peak_threshold: Threshold | None = Field(
        default=None, description="The same, for a short-term edge."
    )
    alignment: int | None = Field(
        default=None,
        ge=1,
        le=1 << 30,
        description="Of arena offsets, in bytes. The default is 64 for ONNX, else 1.",
    )
    threads: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="onnxruntime threads to optimize and measure for. The default is `cores`.",
    )
    cores: int | None = Field(
        default=None, ge=1, le=256, description="Cores for search. The default is all available."
    )
    seed: int = Field(default=0, ge=0, lt=1 << 32, description="Seeds solvers and sample inputs.")
    iterations: int | None = Field(
        default=None,
        ge=1,
        le=1 << 60,
        description="Stop solvers after this much work, so that a seed repeats its result.",
    )

    @property
    def enabled(self) -> set[str]:
        applied = self.strategy.applied if self.strategy else []
        return {*self.enable, *applied} - {*self.disable}

    @property
    def disabled(self) -> set[str]:
        """A strategy can't veto a transform that its option asks for: that was another request."""
        left_out = (each.name for each in self.strategy.disabled) if self.strategy else ()
        return {*self.disable, *(n for n in left_out if PASSES[n].changes == "how")} - {
            *self.enable
        }

    @property
    def dim_ranges(self) -> dict[str, SizeRange]:
        """`dims`, where a single size is a range of one."""
        return {name: parse_range(str(given)) for name, given in self.dims.items()}

    @property
    def ranges(self) -> list[str]:
        """The `dims` that vary, as they are typed: `batch=1..32`."""
        return [f"{name}={sizes}" for name, sizes in self.dim_ranges.items() if sizes.varies]

    @field_validator("alignment", mode="before")
    @classmethod
    def _typed_size(cls, given: object) -> object:
        return typed_bytes(given) if isinstance(given, str) else given

    @model_validator(mode="after")
    def _no_contradiction(self) -> Self:
        if both := [name for name in self.enable if name in self.disable]:
            raise ValueError(f"Both enable and disable name {listing(both)}. Keep one of the two")
        if self.freeze_shapes and self.ranges:
            raise ValueError(
                f"freeze_shapes makes a model for one size, but dims has {listing(self.ranges)}. "
                "Give single sizes, or leave out freeze_shapes"
            )
        if self.memory == "process" and (self.target == "arena" or self.stages > 1):
            other = "target=arena" if self.target == "arena" else "stages"
            raise ValueError(
                f"memory=process is about one model in onnxruntime, so it does not go with "
                f"{other}. Keep one of the two"
            )
        if self.gradient is None and (self.gradient_weights or self.learning_rate):
            given = "gradient_weights" if self.gradient_weights else "learning_rate"
            raise ValueError(f"{given} needs the option gradient. Set that to the name of the loss")
        return self


def parse_options(given: Mapping[str, object] | str | bytes) -> Options:
    """Options from a mapping or JSON text, or a BadOption that says what is wrong with them."""
    if isinstance(given, str | bytes):
        try:
            given = parse_json(given) if given.strip() else {}
        except ValueError as error:
            raise BadOption(
                f'The options are not JSON: {error}. Write them as in {{"budget": "50%"}}.'
            ) from None
    if not isinstance(given, Mapping):
        raise BadOption('The options must be one object, as in {"budget": "50%"}.')
    return checked(Options, given)


def checked(model: type[_Model], given: Mapping[str, object]) -> _Model:
    """Options of that model, or a BadOption that says what is wrong with them."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        faults = error.errors()[:_MOST_FAULTS]
        sentences = (_sentence(fault["loc"], fault["msg"]) for fault in faults)
        raise BadOption(" ".join(sentences)) from None


def _sentence(place: tuple[int | str, ...], message: str) -> str:
    message = message.removeprefix("Value error, ")
    end = "" if message.endswith((".", "?")) else "."
    return f"Option {'.'.join(map(str, place))}: {message}{end}" if place else message + end


def budget_bytes(options: Options, baseline_bytes: int) -> int | None:
    if isinstance(options.budget, str) and (share := parse_share(options.budget)):
        return int(share.fraction * baseline_bytes)
    return None if options.budget is None else int(options.budget)


def allowed_overhead(options: Options) -> float:
    """As a share of the reference's latency or cost; infinite if only a budget is given."""
    if options.max_overhead and (share := parse_share(options.max_overhead)):
        return share.fraction
    return _DEFAULT_OVERHEAD if options.budget is None else float("inf")


def alignment_bytes(options: Options, kind: Kind) -> int:
    return options.alignment or (_ONNX_ALIGNMENT if kind == "onnx" else 1)
