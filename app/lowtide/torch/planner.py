"""Schedules a cost graph, in this process or on a server."""

import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide.client import Client
from lowtide.contract.options import Options
from lowtide.contract.quantities import format_bytes
from lowtide.contract.results import Result
from lowtide.torch.lowering import Document

_PLAN = "plan.json"


@dataclass(frozen=True)
class Plan:
    """What was planned for one compiled graph. Parameters and inputs are not counted."""

    baseline_bytes: int
    """The predicted peak of a training step with nothing recomputed."""
    peak_bytes: int
    overhead: float
    """The predicted time of the reruns, as a share of a plain step's."""
    budget_bytes: int | None
    budget_met: bool | None
    schedule: tuple[str, ...] = field(repr=False)

    def __str__(self) -> str:
        text = (
            f"Planned a peak of {format_bytes(self.peak_bytes)} in place of "
            f"{format_bytes(self.baseline_bytes)}, for {self.overhead:.1%} more time."
        )
        if self.budget_bytes is None:
            return text
        verdict = "met" if self.budget_met else "not met"
        return f"{text} The budget of {format_bytes(self.budget_bytes)} is {verdict}."


@dataclass(frozen=True)
class Server:
    url: str
    api_key: str | None = field(repr=False)

    def connect(self) -> Client:
        return Client(self.url, api_key=self.api_key)


def solve(graph: Document, options: Options, server: Server | None) -> Plan:
    with TemporaryDirectory(prefix="lowtide-") as folder:
        file, output = Path(folder, "training-step.json"), Path(folder, "output")
        file.write_text(json.dumps(graph))
        result = (partial(_on_server, server) if server else _here)(file, output, options)
        plan = (output / _PLAN).read_bytes()
    return Plan(
        baseline_bytes=result.planned.before.peak_bytes,
        peak_bytes=result.planned.after.peak_bytes,
        overhead=result.planned.after.overhead,
        budget_bytes=result.budget_bytes,
        budget_met=result.budget_met,
        schedule=tuple(json.loads(plan)["schedule"]),
    )


def _here(file: Path, output: Path, options: Options) -> Result:
    # Imported late: a process that solves on a server never loads the engine.
    from lowtide.pipeline import optimize

    return Result.model_validate(optimize(file, output, options))


def _on_server(server: Server, file: Path, output: Path, options: Options) -> Result:
    with server.connect() as client:
        job = client.optimize(file, **options.model_dump(exclude_unset=True))
        client.download(job, output, _PLAN)
    return Result.model_validate(job.result)
