"""Errors that name their cause and fix, and their form on the wire (RFC 9457)."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import BaseModel, Field


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = Field(examples=["urn:lowtide:bad-input"])
    title: str = Field(examples=["Bad input"])
    status: int = Field(examples=[422])
    detail: str = Field(
        description="The cause and the fix.",
        examples=["The file is empty. Send an ONNX model, a cost graph or a buffer list."],
    )
    dimensions: list[str] | None = Field(
        default=None,
        description="The dynamic dimensions that need a size, when that is the cause.",
        exclude_if=lambda names: names is None,
    )


class LowtideError(Exception):
    """The base of every error that lowtide raises on purpose."""

    code: ClassVar[str] = "internal-error"
    title: ClassVar[str] = "Internal error"
    status: ClassVar[int] = 500

    def problem(self) -> Problem:
        return Problem(
            type=f"urn:lowtide:{self.code}", title=self.title, status=self.status, detail=str(self)
        )


class OutOfMemory(LowtideError, MemoryError):
    """The machine, its GPU or the service's limit leaves too little memory for the job."""

    code = "memory-limit"
    title = "The job ran out of memory"
    status = 422


class BadInput(LowtideError, ValueError):
    """A graph, sample or option that only its sender can fix."""

    code = "bad-input"
    title = "Bad input"
    status = 422

    dimensions: Sequence[str] = ()
    """The dynamic dimensions that need a size, when that is the cause."""


class BadOption(BadInput):
    """An unknown option, or a value that it can't take."""

    code = "bad-option"
    title = "Bad option"


class StrategyConflict(BadOption):
    """A transform was asked for, and the graph or another option rules it out."""

    code = "strategy-conflict"
    title = "Conflicting options"


class MissingDimensions(BadInput):
    """The model has dynamic dimensions, and nothing says which sizes to optimize for."""

    code = "missing-dimensions"
    title = "Dynamic dimensions need sizes"

    def __init__(self, detail: str, dimensions: Sequence[str] = ()) -> None:
        super().__init__(detail)
        self.dimensions = list(dimensions)

    def problem(self) -> Problem:
        return super().problem().model_copy(update={"dimensions": self.dimensions})
