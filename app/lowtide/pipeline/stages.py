"""What a job keeps of each stage, and the dump of the graphs that they left."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from lowtide.contract.results import Stage
from lowtide.graph.costs import CostGraph
from lowtide.graph.formats.cost_json import write_cost_graph
from lowtide.graph.lifetimes import Schedule
from lowtide.graph.plans import Plan, write_buffers

if TYPE_CHECKING:
    from lowtide.graph.onnx.files import OnnxModel


class Scheduled(NamedTuple):
    graph: CostGraph
    schedule: Schedule


Product: TypeAlias = "OnnxModel | Scheduled | Plan"


@dataclass(eq=False)
class StageRecord:
    """A stage that leaves the graph as it was sets neither `graph` nor `peak_bytes`."""

    name: str
    summary: str = ""
    seconds: float = 0.0
    graph: "Product | None" = None
    peak_bytes: int | None = None

    @property
    def is_model(self) -> bool:
        return not isinstance(self.graph, Scheduled | Plan | None)

    def leaves(self, graph: Product, peak_bytes: int | None) -> None:
        self.graph, self.peak_bytes = graph, peak_bytes


def stages_of(records: Iterable[StageRecord]) -> Iterator[Stage]:
    before = None
    for record in records:
        after = before if record.peak_bytes is None else record.peak_bytes
        yield Stage(
            name=record.name,
            seconds=round(record.seconds, 4),
            summary=record.summary,
            peak_bytes=after,
            peak_change_bytes=0 if before is None or after is None else after - before,
        )
        before = after


def dump(records: Iterable[StageRecord], folder: Path) -> None:
    """A file for each stage that left a graph, numbered by its place in the result's `stages`."""
    models: dict[str, OnnxModel] = {}
    for place, record in enumerate(records):
        stem = f"dump-{place:02}-{record.name}"
        match record.graph:
            case None:
                pass
            case Scheduled(graph, schedule):
                write_cost_graph(graph, schedule, folder / f"{stem}.json")
            case Plan() as plan:
                write_buffers(plan.buffers, plan.offsets, folder / f"{stem}.csv")
            case model:
                models[f"{stem}.onnx"] = model
    if models:
        from lowtide.graph.onnx.files import save_together

        save_together(models, folder / "dump.data")
