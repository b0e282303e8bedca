"""How long work says where it is."""

from collections.abc import Callable

from pydantic import Field

from lowtide.contract.record import Record


class Progress(Record):
    stage: str = Field(examples=["chunk"])
    message: str = Field(default="", examples=["Candidate 2 of 5: 21.1 MiB at 0.82x latency"])


OnProgress = Callable[[Progress], None]
