"""An inspecting job: where a graph's memory goes, with nothing changed or written."""

from pathlib import Path

from lowtide.contract.options import Options
from lowtide.contract.progress import OnProgress
from lowtide.contract.results import Inspection
from lowtide.files.staging import scratch_folder
from lowtide.graph.buffers import BufferList, peak_bytes
from lowtide.graph.costs import CostGraph
from lowtide.graph.lifetimes import buffers_of, floor, listed
from lowtide.pipeline.context import Context
from lowtide.pipeline.explaining import peak_of, profile_bytes, weight_warnings


def inspect(
    graph: Path,
    options: Options,
    *,
    inputs: Path | None = None,
    on_progress: OnProgress | None = None,
) -> Inspection:
    with scratch_folder() as scratch:
        context = Context(
            graph, options, scratch=scratch, output=scratch, inputs=inputs, on_progress=on_progress
        )
        return _findings(context, *_lowered(context))


def _lowered(context: Context) -> tuple[CostGraph | BufferList, int]:
    """The source as sizes alone, and the bytes that its weights take."""
    if isinstance(context.source.graph, CostGraph | BufferList):
        return context.source.graph, 0
    from lowtide.pipeline.onnx import lower_model

    return lower_model(context, context.source.graph)


def _findings(context: Context, lowered: CostGraph | BufferList, weight_bytes: int) -> Inspection:
    if isinstance(lowered, CostGraph):
        buffers = buffers_of(lowered, listed(lowered))
        steps, peak = len(lowered.nodes), peak_of(buffers, lowered, listed(lowered))
        floor_bytes, floor_node = floor(lowered)
    else:
        buffers = lowered
        steps, peak = int(buffers.upper.max(initial=0)), peak_of(buffers, None, ())
        floor_bytes, floor_node = peak_bytes(buffers), None
    live_bytes = peak.live_bytes if peak else 0
    return Inspection(
        kind=context.source.kind,
        graph_hash=context.source.content_hash,
        steps=steps,
        buffers=len(buffers),
        weight_bytes=weight_bytes,
        peak_bytes=live_bytes,
        peak=peak,
        floor_bytes=floor_bytes,
        floor_node=floor_node.name if floor_node else None,
        profile_bytes=profile_bytes(buffers),
        warnings=[*context.warnings, *weight_warnings(weight_bytes, live_bytes)],
    )
