"""Schedules a cost graph, in this process or on a server."""

import json
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide.client import Client
from lowtide.contract.options import Options
from lowtide.graph.costs import CostGraph
from lowtide.graph.formats.cost_json import cost_document
from lowtide.graph.lifetimes import Schedule

_PLAN = "plan.json"


@dataclass(frozen=True)
class Server:
    url: str
    api_key: str | None = field(repr=False)

    def connect(self) -> Client:
        return Client(self.url, api_key=self.api_key)


def load_solvers(server: Server | None) -> None:
    """So that loading them, or compiling them the first time, is not taken out of a time limit."""
    if server is None:
        from lowtide.passes.order import warm_up_ordering
        from lowtide.passes.recompute import warm_up_recomputation

        import_module("lowtide.pipeline")
        warm_up_ordering()
        warm_up_recomputation()


def solve(graph: CostGraph, options: Options, server: Server | None) -> Schedule:
    with TemporaryDirectory(prefix="lowtide-") as folder:
        file, output = Path(folder, "training-step.json"), Path(folder, "output")
        file.write_text(json.dumps(cost_document(graph)))
        (partial(_on_server, server) if server else _here)(file, output, options)
        return tuple(json.loads((output / _PLAN).read_bytes())["schedule"])


def _here(file: Path, output: Path, options: Options) -> None:
    # Imported late: a process that solves on a server never loads the engine.
    from lowtide.pipeline import optimize

    optimize(file, output, options)


def _on_server(server: Server, file: Path, output: Path, options: Options) -> None:
    with server.connect() as client:
        job = client.optimize(file, **options.model_dump(exclude_unset=True))
        client.download(job, output, _PLAN)
