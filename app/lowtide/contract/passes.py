"""The catalogue of passes: when each applies, and which may follow it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Kind = Literal["onnx", "cost_graph", "buffers"]
Target = Literal["onnxruntime", "arena"]
Memory = Literal["activations", "process"]

KIND_NAMES: dict[Kind, str] = {
    "onnx": "an ONNX model",
    "cost_graph": "a cost graph",
    "buffers": "a buffer list",
}

BATCH_STATISTICS = "BatchNormalization in training mode"


class PassInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    summary: str
    changes: Literal["what", "how"] = Field(
        default="how",
        description="`what` is computed, for a transform, which runs only if its option is given. "
        "Or only `how`, for a pass that runs wherever it can.",
    )
    kinds: tuple[Kind, ...] = ("onnx",)
    targets: tuple[Target, ...] = Field(
        default=("onnxruntime", "arena"), description="For an ONNX model."
    )
    memory: Memory | None = Field(default=None, description="The only objective that it serves.")
    portable: bool = Field(default=True, description="Whether it goes with the option `portable`.")
    needs: tuple[str, ...] = Field(default=(), description="Passes that it can't do without.")
    refuses: tuple[str, ...] = Field(default=(), description="Operators that rule it out.")
    followers: tuple[str, ...] = Field(default=(), description="The passes that may run after it.")
    reasons: dict[str, str] = Field(
        default_factory=dict,
        description="Why, for each target, option, operator or pass that it does not go with.",
    )

    def goes_with(self, other: "PassInfo") -> bool:
        return other.name in self.followers or self.name in other.followers


class PassList(BaseModel):
    items: list[PassInfo] = Field(description="In the order in which they run.")


_ANY_GRAPH: tuple[Kind, ...] = ("onnx", "cost_graph")
_ANY_INPUT: tuple[Kind, ...] = ("onnx", "cost_graph", "buffers")


def catalogue(*rows: PassInfo) -> dict[str, PassInfo]:
    """A pass may be followed by each later one, unless either gives a reason against the other."""

    def may_follow(first: PassInfo, later: PassInfo) -> bool:
        is_excluded = later.name in first.reasons or first.name in later.reasons
        return not is_excluded and not set(first.targets).isdisjoint(later.targets)

    return {
        row.name: row.model_copy(
            update={"followers": tuple(n.name for n in rows[at + 1 :] if may_follow(row, n))}
        )
        for at, row in enumerate(rows)
    }


# In the order in which they run. A transform has the name of the option that asks for it.
PASSES = catalogue(
    PassInfo(
        name="gradient",
        summary="Add a backward pass for a scalar output.",
        changes="what",
    ),
    PassInfo(
        name="accumulate",
        summary="Run a training batch as micro-batches, and add up their gradients.",
        changes="what",
        needs=("gradient",),
        refuses=(BATCH_STATISTICS,),
        reasons={
            BATCH_STATISTICS: "a micro-batch has other statistics than the whole batch",
            "stages": "the loop over micro-batches can't be cut between files",
        },
    ),
    PassInfo(
        name="precision",
        summary="Compute in fp16 wherever an operator tolerates it.",
        changes="what",
    ),
    PassInfo(
        name="slices",
        summary="Return part of an output, and compute only what that part needs.",
        changes="what",
    ),
    PassInfo(
        name="simplify",
        summary="Fold constants, and drop repeated, dead and no-op nodes and repeated weights.",
    ),
    PassInfo(
        name="tie",
        summary="Store a weight once if the model also holds its transpose.",
        targets=("onnxruntime",),
        memory="process",
    ),
    PassInfo(
        name="external",
        summary="Move the weights to a data file, which onnxruntime maps and does not copy.",
        targets=("onnxruntime",),
        memory="process",
    ),
    PassInfo(
        name="prepack",
        summary="Save onnxruntime's packed matrices in the data file, so that it maps those too.",
        targets=("onnxruntime",),
        memory="process",
        needs=("external",),
    ),
    PassInfo(
        name="opaque",
        summary="Hide weights from onnxruntime's optimizers, so that they are read where they lie.",
        targets=("onnxruntime",),
        memory="process",
        needs=("external",),
    ),
    PassInfo(
        name="widen",
        summary="Compute an fp16 model in fp32, as onnxruntime does on a CPU.",
        targets=("onnxruntime",),
        reasons={
            "arena": "lowtide's executor computes in fp16",
            "precision": "it would undo the conversion to fp16",
        },
    ),
    PassInfo(
        name="chunk",
        summary="Compute large tensors a piece at a time, in a loop.",
    ),
    PassInfo(
        name="fuse",
        summary="Join elementwise nodes into kernels.",
        targets=("arena",),
        portable=False,
        reasons={
            "onnxruntime": "onnxruntime runs a kernel's nodes one by one",
            "portable": "a kernel is a local function, which other runtimes refuse or get wrong",
        },
    ),
    PassInfo(
        name="release",
        summary="Make onnxruntime free each tensor after its last use.",
        targets=("onnxruntime",),
        reasons={
            "arena": "it works on onnxruntime's allocator",
            "stages": "release wraps the whole model in one node, which can't be cut",
        },
    ),
    PassInfo(
        name="order",
        summary="Run nodes in the order with the lowest peak.",
        kinds=_ANY_GRAPH,
    ),
    PassInfo(
        name="recompute",
        summary="Free values early and make them again.",
        kinds=_ANY_GRAPH,
    ),
    PassInfo(
        name="pin",
        summary="Hold onnxruntime to that order and those recomputations.",
        targets=("onnxruntime",),
        reasons={"arena": "a runtime that follows the plan keeps to its order anyway"},
    ),
    PassInfo(
        name="in_place",
        summary="Write an elementwise result over an input that dies with it.",
        targets=("arena",),
        needs=("pack",),
        reasons={"onnxruntime": "onnxruntime places its own tensors"},
    ),
    PassInfo(
        name="pack",
        summary="Share one arena among buffers.",
        kinds=_ANY_INPUT,
    ),
    PassInfo(
        name="pool",
        summary="Reuse only freed buffers of the same shape and type.",
        kinds=_ANY_INPUT,
        reasons={
            "pack": "each gives every buffer its offset",
            "in_place": "a pool hands out only buffers that are free",
        },
    ),
    PassInfo(
        name="stages",
        summary="Cut the model into a pipeline of balanced stages.",
        changes="what",
    ),
)
