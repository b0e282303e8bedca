"""Verifies a rewrite without running the whole model: each region beside its original nodes."""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from lowtide.contract.results import Verification
from lowtide.contract.wording import counted, listing
from lowtide.graph.onnx.excerpts import cut_down
from lowtide.graph.onnx.files import OnnxModel
from lowtide.graph.onnx.fingerprint import subgraph_hash
from lowtide.graph.onnx.samples import generate_sample
from lowtide.graph.onnx.shapes import unresolved
from lowtide.graph.onnx.structure import name_of, real_inputs
from lowtide.graph.onnx.tensor_info import TensorInfo
from lowtide.passes.chunk.sizes import Sizes
from lowtide.passes.chunk.small_trips import written_again
from lowtide.passes.onnx_program import LoopSummary, SizedModel
from lowtide.pipeline.onnx.capacity import is_quick_to_check
from lowtide.pipeline.onnx.verify.differences import EnvOf, Pair, differences
from lowtide.pipeline.onnx.verify.runners import in_onnxruntime
from lowtide.pipeline.onnx.verify.verifier import Verifier
from lowtide.runtime.ort.failures import Rejected, RunFailed, TooLarge
from lowtide.runtime.ort.loader import Loader
from lowtide.solvers.effort import NEVER

_LEAST_CUT_LENGTH = 4
_MOST_SECONDS = 60.0
"""For regions without a new loop, of which a model may have hundreds of kinds."""


def verify_regions(
    loader: Loader,
    original: OnnxModel,
    rewritten: OnnxModel,
    env_of: EnvOf,
    *,
    what: str,
    loops: Sequence[LoopSummary] = (),
) -> Verification | None:
    """None if the two have the same nodes. It is skipped if a region can't be run, or Rejected.

    `what` is the subject of its sentences, and `loops` are those that the rewrite added.
    """
    if not (regions := list(differences(original, rewritten, env_of))):
        return None
    pairs = [each for each in regions if isinstance(each, Pair)]
    distinct = {
        (subgraph_hash(pair.original.ir), subgraph_hash(pair.rewritten.ir)): pair
        for pair in reversed(pairs)
    }
    unfed = RunFailed("It reads an input that is no tensor.")
    obstacles = {each.root: unfed for each in regions if not isinstance(each, Pair)}
    errors, cuts = [], []
    deadline = NEVER if loops else NEVER.within(_MOST_SECONDS)
    for pair in distinct.values():
        try:
            if deadline.has_passed:
                raise TooLarge("Running them all would take too long.")
            if not is_quick_to_check(_sized(pair.original)):
                pair, lengths = _smaller(pair, loops)
                changes = listing([f"{old} to {new}" for old, new in lengths.items()])
                cuts.append(f"{pair.root} (from {changes})")
            errors.append(_error(loader, pair))
        except RunFailed as failure:
            obstacles[pair.root] = failure
    kinds = counted(len(distinct) + len(regions) - len(pairs), "kind")
    found = f"{what} has {counted(len(regions), 'rewritten region')}, of {kinds}."
    if obstacles:
        reason = (
            f"{found} Those at {listing(list(obstacles))} were not verified: "
            f" {next(iter(obstacles.values()))}"
        )
        return Verification(status="skipped", max_error=max(errors, default=None), reason=reason)
    method = f"{found} One of each kind ran beside its original nodes, on generated inputs."
    if cuts:
        again = ", and a loop was written again along the same axes" * bool(loops)
        method += f" Long axes were cut down{again}: {'; '.join(cuts)}."
    return Verification(status="passed", max_error=max(errors), method=method)


def _smaller(pair: Pair, outline: Sequence[LoopSummary]) -> tuple[Pair, Mapping[int, int]]:
    """Halves the longest axis until the region is small. An axis that can't be cut is left."""
    whole = _sized(pair.original)
    axes = {length for info in whole.inputs.values() for length in info.shape}
    taken = {length for info in whole.env.values() for length in info.shape}
    lengths: dict[int, int] = {}
    while axes := {axis for axis in axes if lengths.get(axis, axis) >= 2 * _LEAST_CUT_LENGTH}:
        axis = max(axes, key=lambda axis: lengths.get(axis, axis))
        tried = {**lengths, axis: _unlike(lengths.get(axis, axis) // 2, taken)}
        model = cut_down(pair.original, tried)
        if unresolved(model.ir, (sized := _sized(model)).env):
            axes.remove(axis)
            continue
        lengths = tried
        if is_quick_to_check(sized):
            if not _has_loop(outline, pair.rewritten):
                return Pair(pair.root, model, cut_down(pair.rewritten, lengths)), lengths
            sizes, like = Sizes.of(model.ir, sized.inputs), _nest(outline, pair.rewritten)
            if like and (again := written_again(model, sizes, like)):
                return Pair(pair.root, model, again), lengths
            break
    raise TooLarge("It is too large, and can't be cut down.")


def _unlike(length: int, taken: set[int]) -> int:
    """Axes that differ must still differ, or a loop along the wrong one could pass."""
    return next((each for each in range(length, 1, -1) if each not in taken), length)


def _has_loop(outline: Sequence[LoopSummary], region: OnnxModel) -> bool:
    return bool(outline) and any(node.op_type == "Scan" for node in region.ir.graph.all_nodes())


def _nest(outline: Sequence[LoopSummary], region: OnnxModel) -> list[LoopSummary]:
    """The region's loop, then the loops in it. Nothing if it has several side by side."""
    names = {node.name for node in region.ir.graph}
    outer = [at for at, it in enumerate(outline) if not it.depth and f"{it.root}:loop" in names]
    if len(outer) != 1:
        return []
    return [outline[outer[0]], *takewhile(lambda inner: inner.depth, outline[outer[0] + 1 :])]


def _sized(model: OnnxModel) -> SizedModel:
    inputs = {
        name_of(value): TensorInfo(value.dtype, value.shape.numpy())
        for value in real_inputs(model.ir)
        if value.dtype is not None and value.shape is not None
    }
    return SizedModel(model, inputs)


def _error(loader: Loader, pair: Pair) -> float:
    """Raises RunFailed if the original nodes don't run."""
    model = pair.original
    sample = generate_sample(model, _sized(model).inputs, loader.seed)
    reference = in_onnxruntime(loader, model, impatient=True)
    verifier = Verifier.against(reference, model, sample, loader.seed)
    try:
        return verifier.verify(in_onnxruntime(loader, pair.rewritten))
    except Rejected as rejection:
        raise Rejected(f"The region at {pair.root} was run alone. {rejection}") from None
