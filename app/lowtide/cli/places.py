"""Where a command's work is done. Each place loads only its own half: the engine or the client."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowtide.cli.exits import stoppable
from lowtide.cli.progress import showing_progress
from lowtide.contract.errors import BadInput
from lowtide.contract.options import NamedOptions, Options
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import DryRun, Inspection, Result
from lowtide.contract.running import RunOptions, RunResult
from lowtide.files.folder import NO_FOLDER

if TYPE_CHECKING:
    from lowtide.client import Client


@dataclass(frozen=True)
class Here:
    show: OnProgress | None

    def optimize(
        self, graph: Path, output: Path | None, options: Options, inputs: Path | None
    ) -> Result | DryRun:
        from lowtide import pipeline
        from lowtide.pipeline.plan_store import local_plans

        return pipeline.optimize(
            graph,
            output,
            options,
            inputs=inputs,
            on_progress=self.show,
            plans=local_plans(),
            interruptible=True,
        )

    def inspect(self, graph: Path, options: Options, inputs: Path | None) -> Inspection:
        from lowtide import pipeline

        return pipeline.inspect(graph, options, inputs=inputs, on_progress=self.show)

    def run(self, graph: Path, output: Path, options: RunOptions, inputs: Path | None) -> RunResult:
        from lowtide.pipeline.run.outputs import run_to_file

        return run_to_file(graph, output, options, inputs=inputs, on_progress=self.show)


@dataclass(frozen=True)
class OnServer:
    client: "Client"
    show: OnProgress | None

    def optimize(
        self, graph: Path, output: Path | None, options: Options, inputs: Path | None
    ) -> Result | DryRun:
        if output is None and not options.dry_run:
            raise BadInput(NO_FOLDER)
        job = self.client.optimize(graph, output, inputs=inputs, **self._keywords(options))
        result: Result | DryRun = job.result
        return result

    def inspect(self, graph: Path, options: Options, inputs: Path | None) -> Inspection:
        return self.client.inspect(graph, inputs=inputs, **self._keywords(options)).result

    def run(self, graph: Path, output: Path, options: RunOptions, inputs: Path | None) -> RunResult:
        return self.client.run(graph, inputs, output, **self._keywords(options)).result

    def _keywords(self, options: NamedOptions) -> dict[str, Any]:
        return {"on_progress": self.show, **options.model_dump(exclude_unset=True)}


@contextmanager
def working(server: str | None, *, quiet: bool) -> Iterator[Here | OnServer]:
    with stoppable(), showing_progress(quiet=quiet) as show:
        if server is None:
            yield Here(show)
            return
        from lowtide.client import Client

        with Client(server) as client:
            yield OnServer(client, show)
