"""How much a job may take, and what it is told when it takes more."""

from dataclasses import dataclass

from lowtide.contract.errors import LowtideError
from lowtide.contract.quantities import format_bytes


class OutOfMemory(LowtideError):
    code = "memory-limit"
    title = "The job ran out of memory"
    status = 422


class OutOfTime(LowtideError):
    code = "time-limit"
    title = "The job ran out of time"
    status = 422


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    seconds: float

    def enforce(self, resident_bytes: int, elapsed_seconds: float) -> None:
        if resident_bytes > self.memory_bytes:
            raise OutOfMemory(
                f"The job reached {format_bytes(resident_bytes)} of memory, and the limit is "
                f"{format_bytes(self.memory_bytes)}. Optimize for smaller sizes, or have the "
                "service's operator raise LOWTIDE_JOB_MEMORY."
            )
        if elapsed_seconds > self.seconds:
            raise OutOfTime(
                f"The job was stopped after {self.seconds:g} s. Check that the model's loops end, "
                "or have the service's operator raise LOWTIDE_JOB_SECONDS."
            )
