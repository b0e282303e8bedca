"""What a job gives back: result.json, and an inspection's findings."""

from typing import Literal

from pydantic import Field

from lowtide.contract.changes import Advice, Change
from lowtide.contract.passes import Kind
from lowtide.contract.quantities import format_bytes
from lowtide.contract.record import Record
from lowtide.contract.split import Split
from lowtide.contract.wording import counted, listing


class PlannedMemory(Record):
    peak_bytes: int = Field(description="The most bytes live at one step.")
    arena_bytes: int = Field(description="The size of the arena that holds them.")
    overhead: float = Field(default=0.0, description="Extra cost, as a share of the reference's.")


class LowerBound(Record):
    """What no schedule of the graph can beat."""

    peak_bytes: int = Field(description="The least peak within the overhead allowed.")
    overhead: float = Field(
        description="The least overhead at the budget or, if higher, at the peak that was reached."
    )


class Packing(Record):
    """How good the arena is, for the plan's buffers. A search that timed out proves nothing."""

    status: Literal["optimal", "best_found", "infeasible"] = Field(
        description="`infeasible`: proven not to fit the budget. Else `optimal`: proven smallest."
    )
    lower_bound_bytes: int = Field(description="Proven: no arena for these buffers is smaller.")


class FrontierPoint(Record):
    """A schedule that was found. A job with this budget finds one at least about as cheap."""

    peak_bytes: int
    overhead: float


class MeasuredPoint(Record):
    """A model that was measured in onnxruntime."""

    activation_bytes: int
    overhead: float = Field(description="Extra latency, as a share of the reference's.")
    verified: bool = Field(description="If not, its latency is rough.")


class Alternative(Change):
    """What the search estimates that a job with other options would give."""

    memory_bytes: int = Field(description="Of the figure that the job lowers.")
    overhead: float


class SuggestedSlice(Change):
    """For a caller that reads only this part of an output that holds the peak."""

    output: str
    part: str = Field(description="In words: `last token`.")
    saved_bytes: int = Field(description="Of the planned peak.")

    def sentence(self) -> str:
        return (
            f"If you read only the {self.part} of {self.output}, a slice saves "
            f"{format_bytes(self.saved_bytes)} of the planned peak"
        )


class Planned(Record):
    """Figures worked out from the graph, not measured."""

    before: PlannedMemory
    after: PlannedMemory


class Measurement(Record):
    activation_bytes: int = Field(
        description="Peak resident memory above the loaded model's, plus what that model grew by."
    )
    process_bytes: int = Field(
        description="Peak resident memory of the process, with loading and the idle runtime."
    )
    private_bytes: int | None = Field(
        default=None,
        description="Peak private memory above the idle runtime, with loading. A container's limit "
        "must cover this and `idle_bytes`.",
    )
    resident_bytes: int | None = Field(
        default=None,
        description="The same with mapped files, whose pages the kernel can drop and share.",
    )
    load_bytes: int | None = Field(default=None, description="The private peak while loading.")
    latency_seconds: float


class FreeAlternative(Measurement):
    """The original model, with a change that takes no tool."""

    name: str = Field(description="The change, as in `external data`.")


class Ceiling(Record):
    """The memory figures hold for requests of any sizes in the ranges, with inputs and outputs."""

    ranges: list[str] = Field(description="As in `batch=1..32`.")
    requests: int = Field(description="In the mixed stream that was measured.")
    headroom_bytes: int = Field(
        description="What the figures of `after` have on top of that stream's peak, for other "
        "streams."
    )


class Measured(Record):
    """Figures from stock onnxruntime's CPU provider, each model in a fresh process."""

    before: Measurement
    after: Measurement
    runtime: Literal["onnxruntime"] = "onnxruntime"
    runtime_version: str
    threads: int
    idle_bytes: int | None = Field(
        default=None, description="Private memory of Python with numpy and onnxruntime, no model."
    )
    ceiling: Ceiling | None = Field(default=None, description="Null unless `dims` has ranges.")
    free_alternatives: list[FreeAlternative] = Field(
        default_factory=list, description="Measured only for `memory=process`."
    )


class Verification(Record):
    status: Literal["passed", "skipped"]
    max_error: float | None = Field(
        default=None, description="The largest difference, over the output's largest magnitude."
    )
    method: str | None = Field(default=None, description="What was checked, and how.")
    reason: str | None = Field(default=None, description="Why it was skipped.")


class DisabledPass(Record):
    name: str
    reason: str


class Strategy(Record):
    applied: list[str]
    disabled: list[DisabledPass]


class Stage(Record):
    name: str
    seconds: float
    summary: str = Field(default="", description="What it did.")
    peak_bytes: int | None = Field(
        default=None, description="The planned peak after it. Null until there is one."
    )
    peak_change_bytes: int = Field(default=0, description="Negative if it lowered the peak.")


class LiveValue(Record):
    name: str
    size_bytes: int


class Peak(Record):
    """What holds the planned peak."""

    step: int
    node: str | None = Field(description="The node that runs at that step; a buffer list has none.")
    op: str | None
    live_bytes: int
    values: list[LiveValue] = Field(description="The largest values that are live there.")
    summary: str


EdgeType = Literal["long_term", "short_term"]


class RecomputedEdge(Record):
    """A value that a kernel now makes for itself, where it used to be kept for it."""

    source: str = Field(description="The kernel that made the value.")
    target: str = Field(description="The kernel that reads it.")
    value: str
    type: EdgeType = Field(description="Long-term if it waited across a path of other kernels.")
    saved_bytes: int = Field(description="Its bytes, less those of inputs that now live longer.")
    cost: float = Field(description="Of the copied nodes, in flops with memory traffic included.")


class Takeover(Record):
    heir: str = Field(description="The buffer or value that is next to use the bytes.")
    previous: str = Field(description="The one that had them last.")
    size_bytes: int
    in_place: bool = Field(default=False, description="The heir is computed over it, as it dies.")


class Reuse(Record):
    """Who takes over whose bytes. plan.json has every case."""

    takeovers: int = Field(description="Spans of the arena that pass from a buffer to another.")
    in_place: int = Field(description="Values that are written over one that dies with them.")
    largest: list[Takeover]


class TrainedWeights(Record):
    """What the option `gradient` takes gradients for."""

    trained: list[str]
    left_out: dict[str, str] = Field(
        default_factory=dict,
        description="Why each other float initializer that the loss depends on counts as fixed.",
    )

    def sentences(self) -> list[str]:
        fixed = [f"{name} ({reason})" for name, reason in self.left_out.items()]
        trained = f"Trains {counted(len(self.trained), 'weight')}: {listing(self.trained)}."
        return [trained, f"Leaves fixed: {listing(fixed)}."] if fixed else [trained]


class Result(Record):
    """The outcome of optimizing a graph."""

    version: Literal[1] = 1
    kind: Kind
    graph_hash: str = Field(description="The SHA-256 of the file, as it was sent.")
    budget_bytes: int | None = None
    budget_met: bool | None = Field(default=None, description="Null if no budget was given.")
    planned: Planned
    measured: Measured | None = Field(default=None, description="Null if nothing was run.")
    verification: Verification
    peak: Peak | None = Field(default=None, description="Null if the graph needs no memory.")
    lower_bound: LowerBound | None = Field(
        default=None, description="Planned. Null if no schedule was searched for."
    )
    packing: Packing | None = Field(
        default=None, description="Null if the pool placed the buffers."
    )
    frontier: list[FrontierPoint] = Field(
        default_factory=list, description="Planned: what each budget costs, the highest first."
    )
    measured_frontier: list[MeasuredPoint] = Field(
        default_factory=list, description="The reference, then the rewrite that won."
    )
    alternatives: list[Alternative] = Field(default_factory=list)
    suggested_slice: SuggestedSlice | None = None
    advice: list[Advice] = Field(default_factory=list, description="What to try next.")
    weight_bytes: int = 0
    estimated_process_bytes: int | None = Field(
        default=None,
        description="About the `private_bytes` that `memory=process` would give. Null unless "
        "weights are the larger part of the process, and that would save much of them.",
    )
    recomputed_edges: list[RecomputedEdge] = Field(default_factory=list)
    reuse: Reuse | None = None
    split: Split | None = Field(default=None, description="Null without the option `stages`.")
    weights: TrainedWeights | None = Field(
        default=None, description="Null without the option `gradient`."
    )
    strategy: Strategy
    stages: list[Stage]
    plan_reused: bool = False
    warnings: list[str] = Field(default_factory=list)


class DryRun(Record):
    """What a job would try. A real one also leaves out the passes that gain nothing."""

    version: Literal[1] = 1
    dry_run: Literal[True]
    kind: Kind
    graph_hash: str
    budget_met: None = None
    strategy: Strategy
    warnings: list[str] = Field(default_factory=list)


class Inspection(Record):
    """Where a graph's memory goes, as it stands. All of it is planned, not measured."""

    version: Literal[1] = 1
    kind: Kind
    graph_hash: str
    steps: int
    buffers: int
    weight_bytes: int = 0
    peak_bytes: int
    peak: Peak | None = None
    floor_bytes: int = Field(description="No order of the nodes gets below this; splitting can.")
    floor_node: str | None = Field(default=None, description="The node that needs that much.")
    profile_bytes: list[int] = Field(
        description="Live bytes over time: the most in each of up to 512 equal spans of steps."
    )
    warnings: list[str] = Field(default_factory=list)
