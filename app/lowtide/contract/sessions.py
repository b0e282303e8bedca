"""Eager sessions on the wire and in store: calls, their results, and the log of operators."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from lowtide.contract.options import Options
from lowtide.contract.record import Record

DEFAULT_OPSET = 21
LEAST_OPSET = 13

MOST_NODES = 10_000
MOST_STEPS = 1_000
MOST_LOG_BYTES = 16 << 20
MOST_STORED_BYTES = 256 << 20
MOST_INLINE_ELEMENTS = 1024

# The files in the folder that a session's job is given. It leaves the first two anew under NEXT.
LOG, MEMO, CALL, NEXT = "log.json", "memo.npz", "call.json", "next"
VALUES = "values.npz"

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_./-]*$", max_length=200)]
Reference = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_./:-]*$", max_length=220)]
DType = Literal[
    "bool",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, ser_json_inf_nan="strings")


class Tensor(_Request):
    data: JsonValue = Field(description='A number or nested lists, with "NaN" and "[-]Infinity".')
    dtype: DType | None = Field(default=None, description="float32, int64 or bool if left out.")
    shape: list[int] | None = Field(default=None, description="That of `data` if left out.")


class NewSession(_Request):
    seed: int = Field(default=0, ge=0, lt=1 << 53, description="Decides every random draw.")
    opset: int = Field(default=DEFAULT_OPSET, ge=LEAST_OPSET, le=1000)


class Step(_Request):
    op: str = Field(
        max_length=100,
        description="An ONNX operator, or `variable`, `constant`, `set` or `gradient`.",
    )
    name: Name | None = Field(default=None, description="Further outputs are `NAME:1` and so on.")
    inputs: list[Reference | Tensor | None] = Field(default_factory=list, max_length=1024)
    attributes: dict[str, JsonValue] = Field(default_factory=dict)
    outputs: int | None = Field(default=None, description="How many, for Split and the like.")
    value: Tensor | None = Field(
        default=None, description="If left out, the array of this name in `inputs_id`."
    )
    values: dict[Name, Reference | Tensor | None] | None = Field(
        default=None,
        min_length=1,
        max_length=MOST_NODES,
        description="For `set`, in place of `name`: the variables to set at once, each to another "
        "value's name, a tensor, or null for the array of its name in `inputs_id`.",
    )

    @property
    def contents(self) -> Mapping[str, str | Tensor | None]:
        """What a set step gives each variable, whether it names one or several."""
        return self.values or {self.name or "": self.inputs[0] if self.inputs else self.value}

    @model_validator(mode="after")
    def _fits_its_op(self) -> Self:
        if self.values is not None:
            if self.op != "set" or self.name or self.inputs or self.value:
                raise ValueError("Only a set step takes values, and then no name, value or inputs")
            return self
        holds_data = self.op in ("variable", "constant", "set")
        if holds_data and self.name is None:
            raise ValueError(f"A {self.op} step needs a name")
        if holds_data and len(self.inputs) > (self.op == "set" and self.value is None):
            raise ValueError(
                f"A {self.op} step takes a value, and only set takes one input instead"
            )
        if not holds_data and self.value is not None:
            raise ValueError(f"{self.op} takes inputs and attributes, and no value")
        names_only = all(isinstance(each, str) for each in self.inputs)
        if self.op == "gradient" and (len(self.inputs) < 2 or not names_only):
            raise ValueError("A gradient step's inputs are the names of a loss and its variables")
        return self


class EvaluateOptions(_Request):
    record: bool = Field(default=False, description="Insert operators without running them.")
    fetch: list[Reference] = Field(
        default_factory=list, max_length=100, description="Values to return, after the steps."
    )


class EvaluateRequest(EvaluateOptions):
    """Steps that take effect together or not at all."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "steps": [
                        {"op": "variable", "name": "x", "value": {"data": [-1.0, 2.0]}},
                        {"op": "Relu", "name": "y", "inputs": ["x"]},
                    ],
                    "fetch": ["y"],
                }
            ]
        }
    )

    steps: list[Step] = Field(default_factory=list, max_length=MOST_STEPS)
    inputs_id: str | None = Field(default=None, description="Arrays, from POST /v1/tensors.")


class ExportRequest(_Request):
    outputs: list[Reference] = Field(min_length=1, max_length=1000, examples=[["y"]])


class OptimizeRequest(ExportRequest):
    options: Options = Field(default_factory=Options)


class Call(_Request):
    """What a session's job is to do, apart from its options."""

    steps: list[Step] = Field(default_factory=list)
    export: list[str] = Field(default_factory=list)


class SessionNode(Record):
    name: str
    op: str
    inputs: list[str | None] = Field(default_factory=list)
    attributes: dict[str, JsonValue] = Field(default_factory=dict)
    outputs: int = 1
    version: int = Field(description="For a random node, also the number of its next draw.")


class SessionLog(Record):
    seed: int
    opset: int
    nodes: Sequence[SessionNode] = Field(default_factory=list)
    aliases: dict[str, str] = Field(default_factory=dict, description="Further names of values.")


class Entry(SessionNode):
    """A node as it is stored."""

    named: bool = Field(description="Its name is the user's.")
    kept: bool = Field(description="False if it is only recorded, and so not memoised unasked.")
    content: str | None = Field(description="The key of its version in the memo.")


class Log(SessionLog):
    """With the memo that its keys point into, all that a session stores."""

    format: Literal[1] = Field(default=1, description="The version of the stored form.")
    nodes: list[Entry] = Field(default_factory=list)


class SessionSummary(Record):
    id: str = Field(examples=["c07a41e95d2b4f68b3e1a9d4706f52c8"])
    version: int = Field(description="How many calls with steps have succeeded.")
    job_id: str | None = Field(description="The job of the latest call.")
    created_at: datetime
    expires_at: datetime


class SessionState(SessionSummary):
    log: SessionLog


class SessionPage(Record):
    items: list[SessionSummary] = Field(description="Newest first, without their logs.")
    next_cursor: str | None = Field(description="Pass as `cursor` for more. Null on the last page.")


class Fetched(Record):
    dtype: str
    shape: list[int]
    version: int
    data: JsonValue = Field(description=f"Null if it has over {MOST_INLINE_ELEMENTS} elements.")


class Evaluation(Record):
    version: Literal[1] = 1
    ran: list[str] = Field(description="The nodes that ran, in order. A memoised one did not.")
    names: list[str] = Field(description="The node that each step made, found or set.")
    values: dict[str, Fetched] = Field(description=f"All are in the artifact {VALUES} too.")
